"""Write a simulated airborne scan without labels, or a survey project with tiles, labels and a reference."""

import argparse
from pathlib import Path

from numpy.lib.recfunctions import drop_fields

from randla_ssl import InputError, convert
from randla_ssl.simulation.outdoor import generate_landscape
from randla_ssl.simulation.survey_project import write_survey_project


def main() -> None:
    """Parse the command line, and write the scan or the project."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT", help="a point cloud file, or a directory for --project")
    parser.add_argument("--project", action="store_true", help="write tiles, footprints, clicks and a reference")
    parser.add_argument("--extent", type=float, default=150, metavar="METERS", help="the scan's side (default: 150)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--overwrite", action="store_true", help="replace existing files")
    arguments = parser.parse_args()
    try:
        points = generate_landscape(
            abs(arguments.seed), theme="village", density=12, extent=arguments.extent, sensor="lidar", returns="all"
        )
        if arguments.project:
            write_survey_project(points, arguments.out, overwrite=arguments.overwrite)
        else:
            convert(drop_fields(points, "label"), arguments.out, overwrite=arguments.overwrite)
    except (InputError, ValueError) as error:
        parser.error(str(error))
    print(f"Wrote {len(points):,} points to {arguments.out}")


if __name__ == "__main__":
    main()
