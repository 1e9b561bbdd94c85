import json
import zipfile

import pytest
import shapely

from randla_ssl.errors import InputError
from randla_ssl.formats.polygon_classes import infer_class_from_name
from randla_ssl.formats.polygons import read_polygon_file, reproject_geometries
from tests.formats.polygon_samples import write_polygons

BOXES = [shapely.box(770_000, 6_277_000, 770_010, 6_277_010), shapely.box(770_020, 6_277_000, 770_025, 6_277_005)]


def write_geojson(path, geometries, **members):
    features = [
        {"type": "Feature", "properties": {"type": "link"}, "geometry": geometry.__geo_interface__}
        for geometry in geometries
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", **members, "features": features}))
    return path


@pytest.mark.parametrize("name", ["site 1: é.GPKG", "site #1/a.shp", "a!b.geojson"])
@pytest.mark.parametrize("column", ["class", "CLASSIFICATION", "Label", "code"])
def test_each_format_gives_geometries_labels_and_crs(tmp_path, name, column):
    written_path = write_polygons(tmp_path / f"a.{name.split('.')[1]}", BOXES, **{column: ["building", " oak "]})
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    for sibling_path in list(tmp_path.glob(f"{written_path.stem}.*")):
        sibling_path.rename(path.with_suffix(sibling_path.suffix))
    polygons = read_polygon_file(path)
    assert shapely.equals(polygons.geometries, BOXES).all()
    assert polygons.labels == ["building", "oak"]
    assert polygons.crs.to_epsg() == 2154


def test_uppercase_shapefile_is_read(tmp_path):
    write_polygons(tmp_path / "water.shp", BOXES)
    for path in list(tmp_path.iterdir()):
        path.rename(tmp_path / path.name.upper())
    polygons = read_polygon_file(tmp_path / "WATER.SHP")
    assert polygons.labels == ["water"] * 2
    assert polygons.crs.to_epsg() == 2154


def test_zip_archive_gives_the_shapefiles_of_every_directory(tmp_path):
    write_polygons(tmp_path / "buildings.shp", BOXES[:1])
    write_polygons(tmp_path / "lakes.shp", BOXES[1:])
    member_paths = sorted(tmp_path.iterdir())
    with zipfile.ZipFile(tmp_path / "export.ZIP", "w") as archive:
        archive.writestr("__MACOSX/export/._buildings.shp", "resource fork")
        for path in member_paths:
            archive.write(path, f"export/{path.name}")
    assert read_polygon_file(tmp_path / "export.ZIP").labels == ["building", "water"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("buildings", "building"),
        ("BuildingFootprints_2024", "building"),
        ("FOOTPRINTS", "building"),
        ("gis_osm_water_a_free_1", "water"),
        ("site-high-vegetation", "high vegetation"),
        ("road_footprints", "road surface"),
        ("roads_and_buildings", None),
        ("non_ground", None),
        ("tile_6", None),
    ],
)
def test_class_is_inferred_from_a_name(name, expected):
    assert infer_class_from_name(name) == expected


def test_column_overrides_the_name_only_if_it_holds_las_classes(tmp_path, caplog):
    assert read_polygon_file(write_polygons(tmp_path / "buildings.shp", BOXES, code=[6, 17])).labels == ["6", "17"]
    path = write_polygons(tmp_path / "buildings.gpkg", BOXES, code=[1500, 1500], **{"class": ["shed", "house"]})
    assert read_polygon_file(path).labels == ["building"] * 2
    assert "--polygon-field class" in caplog.text
    assert read_polygon_file(path, "CLASS").labels == ["shed", "house"]


def test_missing_class_lists_the_columns(tmp_path):
    path = write_polygons(tmp_path / "a.gpkg", BOXES, owner=["x", "y"], usage=[2, 6])
    with pytest.raises(InputError, match=r"a\.gpkg: has no class column.*owner, usage.*--polygon-field"):
        read_polygon_file(path)
    with pytest.raises(InputError, match=r"a\.gpkg: .*'kind'.*owner, usage"):
        read_polygon_file(path, "kind")
    assert read_polygon_file(path, "usage").labels == ["2", "6"]


def test_layers_are_merged_in_the_crs_of_the_first(tmp_path, caplog):
    path = write_polygons(tmp_path / "site.gpkg", BOXES[:1], layer="buildings")
    geographic_box = reproject_geometries(shapely.get_parts(BOXES[1]), "EPSG:2154", "EPSG:4326")
    write_polygons(path, geographic_box, "EPSG:4326", layer="water")
    write_polygons(path, [shapely.Point(0, 0)], layer="control")
    write_polygons(path, BOXES, layer="boundary")
    polygons = read_polygon_file(path)
    assert polygons.labels == ["building", "water"]
    assert shapely.equals_exact(polygons.geometries, BOXES, 1e-6).all()
    assert "layer 'control'" in caplog.text
    assert "layer 'boundary'" in caplog.text
    write_polygons(path, BOXES, None, layer="roads")
    with pytest.raises(InputError, match="layer 'roads': declares no coordinate system"):
        read_polygon_file(path)


def test_parts_are_split_and_incomplete_features_are_skipped(tmp_path, caplog):
    collection = shapely.GeometryCollection([shapely.MultiPolygon(BOXES[:1]), BOXES[1].exterior])
    geometries = [shapely.force_3d(shapely.MultiPolygon(BOXES), 5), None, shapely.Polygon(), BOXES[0], collection]
    polygons = read_polygon_file(write_polygons(tmp_path / "a.gpkg", geometries, code=[6, 6, 6, float("nan"), 9]))
    assert polygons.labels == ["6", "6", "9"]
    assert shapely.equals(polygons.geometries, [*BOXES, BOXES[0]]).all()
    assert not shapely.has_z(polygons.geometries).any()
    assert "skipped 3 features with no readable geometry or no class; the first is feature 2" in caplog.text


@pytest.mark.parametrize(
    ("wkt", "expected"),
    [
        ("POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))", r"is not a valid polygon: Self-intersection at \(1 1\)"),
        ("LINESTRING (0 0, 1 1)", "is a LineString, not a polygon"),
        ("POINT (0 0)", "is a Point, not a polygon"),
    ],
)
def test_invalid_geometry_names_its_feature(tmp_path, wkt, expected):
    path = write_polygons(tmp_path / "buildings.gpkg", [*BOXES, shapely.from_wkt(wkt)])
    with pytest.raises(InputError, match=rf"buildings\.gpkg: feature 3 {expected}"):
        read_polygon_file(path)


def test_undeclared_crs_is_none(tmp_path):
    assert read_polygon_file(write_polygons(tmp_path / "water.shp", BOXES, None)).crs is None
    assert read_polygon_file(write_polygons(tmp_path / "water.gpkg", BOXES, None)).crs is None
    assert read_polygon_file(write_geojson(tmp_path / "water.json", BOXES)).crs is None
    assert read_polygon_file(write_geojson(tmp_path / "water.json", [shapely.box(3, 43, 4, 44)])).crs.is_geographic


def test_linked_crs_is_rejected(tmp_path):
    crs = {"type": "link", "properties": {"href": "site.prj"}}
    with pytest.raises(InputError, match="'crs' is a link"):
        read_polygon_file(write_geojson(tmp_path / "water.geojson", BOXES, crs=crs))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.gpkg", b"<xml/>", "is not a GeoPackage"),
        ("a.shp", b"PK\x03\x04", "is not a shapefile"),
        ("a.zip", b"PK\x03\x04", "is damaged"),
        ("a.gpkg", b"SQLite format 3\0", "is damaged"),
        ("a.geojson", b'{"type":', "is not valid JSON.*line 1"),
        ("a.geojson", b'{"type": "FeatureCollection", "features": []}', "holds no polygons"),
        ("a!b.gpkg", b"0", "cannot be read from a path that contains '!'"),
        ("a.dxf", b"0", "unknown format"),
        ("a.gpkg", b"", "is empty"),
    ],
)
def test_unreadable_file_names_the_cause(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: {expected}"):
        read_polygon_file(tmp_path / name)


def test_incomplete_shapefile_is_rejected(tmp_path):
    path = write_polygons(tmp_path / "water.shp", BOXES)
    path.with_suffix(".shx").unlink()
    with pytest.raises(InputError, match=r"water\.shp: its index water\.shx is missing"):
        read_polygon_file(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"water\.shp: is truncated"):
        read_polygon_file(path)
