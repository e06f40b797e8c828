// What a call would launch, in words and numbers.
#pragma once

#include <vector>

#include "reduce_plan.hpp"

namespace stridewise {

struct explained_launch {
  std::string kernel;  // as docs/architecture.md names them
  dims shape;          // after merging, the fastest axis last
  dims reduced_axes;   // of that shape
  dims tile;           // the tiled kernel's
  int pack = 1;        // elements in each access
  detail::int64_t grid = 0;
  detail::int64_t threads = 0;
  detail::int64_t shared_bytes = 0;
  int cluster = 1;  // blocks that share a row
};

struct explanation {
  std::vector<explained_launch> launches;
  detail::size_t scratch_bytes = 0;
};

inline std::ostream& operator<<(std::ostream& out, const explanation& plan) {
  if (plan.launches.empty()) out << "no launch\n";
  for (const explained_launch& each : plan.launches) {
    out << each.kernel << ": shape " << each.shape;
    if (each.reduced_axes.size() > 0) out << ", reducing " << each.reduced_axes;
    if (each.tile.size() > 0) out << ", tiles of " << each.tile;
    if (each.pack > 1) out << ", packs of " << each.pack;
    out << ", " << each.grid << " x " << each.threads << " threads";
    if (each.cluster > 1) out << ", clusters of " << each.cluster;
    if (each.shared_bytes > 0) out << ", " << each.shared_bytes << " shared bytes";
    out << '\n';
  }
  if (plan.scratch_bytes > 0) out << "scratch: " << plan.scratch_bytes << " bytes\n";
  return out;
}

namespace detail {

inline void describe(const problem& p, const map_plan& plan, explanation& into) {
  constexpr const char* names[] = {"packed",     "packed columns", "ragged columns",   "tiled",  "tiled short",
                                   "tiled rows", "rows",           "rows and columns", "general"};
  explained_launch launch{names[static_cast<int>(plan.kernel)],
                          {},
                          {},
                          {},
                          plan.pack,
                          plan.shape.grid,
                          plan.shape.threads,
                          plan.shape.shared_bytes,
                          plan.shape.cluster};
  for (int axis = p.rank - 1; axis >= 0; --axis) {
    if (contains(p.reduced, axis)) launch.reduced_axes.push_back(launch.shape.size());
    if (plan.is_tiled()) launch.tile.push_back(plan.tile.extents[axis]);
    launch.shape.push_back(p.extents[axis]);
  }
  into.launches.push_back(launch);
}

inline void describe(const merge_plan& plan, int64_t results, explanation& into) {
  if (plan.scratch_bytes == 0) return;
  const launch_shape& shape = plan.merge_shape;
  into.launches.push_back({"merge", {plan.splits, results}, {0}, {}, 1, shape.grid, shape.threads, shape.shared_bytes});
  into.scratch_bytes = std::max(into.scratch_bytes, static_cast<size_t>(plan.scratch_bytes));
}

inline void describe(const problem& p, const reduce_plan& plan, explanation& into) {
  describe(p, static_cast<const map_plan&>(plan), into);
  describe(plan, p.results, into);
}

}  // namespace detail
}  // namespace stridewise
