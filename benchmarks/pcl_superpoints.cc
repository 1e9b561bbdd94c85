// The geometric and color region growing of the superpoint paper, implemented with PCL as the peer for
// benchmarks/superpoints.py.
//
// Standard input: N points, each as six float32 values (x, y, z, then red, green, blue in 0..255).
// Standard output: the elapsed seconds as one float64, N geometric region IDs as int32, and N color region IDs as
// int32. The ID of a point that belongs to no region is -1.
#include <pcl/features/normal_3d_omp.h>
#include <pcl/search/kdtree.h>
#include <pcl/segmentation/region_growing_rgb.h>

#include <chrono>
#include <cstdio>

using Point = pcl::PointXYZRGB;
using PointCloud = pcl::PointCloud<Point>;
using KdTree = pcl::search::KdTree<Point>;
using Regions = std::vector<pcl::PointIndices>;

// Reads points from standard input until the end of the stream.
PointCloud::Ptr read_cloud() {
  const auto cloud = pcl::make_shared<PointCloud>();
  float values[6];
  while (std::fread(values, sizeof values, 1, stdin) == 1) {
    cloud->push_back(Point(values[0], values[1], values[2], values[3], values[4], values[5]));
  }
  return cloud;
}

// Estimates the normals of `cloud` and grows regions of similar normals.
Regions grow_geometric_regions(const PointCloud::Ptr& cloud, const KdTree::Ptr& tree) {
  const auto normals = pcl::make_shared<pcl::PointCloud<pcl::Normal>>();
  pcl::NormalEstimationOMP<Point, pcl::Normal> normal_estimation;
  normal_estimation.setSearchMethod(tree);
  normal_estimation.setInputCloud(cloud);
  normal_estimation.setKSearch(10);
  normal_estimation.compute(*normals);

  pcl::RegionGrowing<Point, pcl::Normal> region_growing;
  region_growing.setSearchMethod(tree);
  region_growing.setInputCloud(cloud);
  region_growing.setInputNormals(normals);
  region_growing.setNumberOfNeighbours(10);
  region_growing.setSmoothnessThreshold(3 * M_PI / 180);
  region_growing.setCurvatureThreshold(1);
  region_growing.setMinClusterSize(10);
  Regions regions;
  region_growing.extract(regions);
  return regions;
}

// Grows regions of similar color in `cloud`.
Regions grow_color_regions(const PointCloud::Ptr& cloud, const KdTree::Ptr& tree) {
  pcl::RegionGrowingRGB<Point> region_growing;
  region_growing.setSearchMethod(tree);
  region_growing.setInputCloud(cloud);
  region_growing.setNumberOfNeighbours(30);
  region_growing.setNumberOfRegionNeighbours(100);
  region_growing.setDistanceThreshold(10);
  region_growing.setPointColorThreshold(6);
  region_growing.setRegionColorThreshold(6);
  region_growing.setMinClusterSize(10);
  Regions regions;
  region_growing.extract(regions);
  return regions;
}

// Writes the region ID of each of `point_count` points to standard output.
void write_region_ids(const Regions& regions, size_t point_count) {
  std::vector<int32_t> region_ids(point_count, -1);
  for (size_t region_id = 0; region_id < regions.size(); ++region_id) {
    for (const auto point_index : regions[region_id].indices) {
      region_ids[point_index] = region_id;
    }
  }
  std::fwrite(region_ids.data(), sizeof(int32_t), point_count, stdout);
}

int main() {
  const auto cloud = read_cloud();

  const auto start_time = std::chrono::steady_clock::now();
  const auto tree = pcl::make_shared<KdTree>();
  const Regions geometric_regions = grow_geometric_regions(cloud, tree);
  const Regions color_regions = grow_color_regions(cloud, tree);
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_time).count();

  std::fwrite(&seconds, sizeof seconds, 1, stdout);
  write_region_ids(geometric_regions, cloud->size());
  write_region_ids(color_regions, cloud->size());
}
