// A graph that is ready to launch.
#pragma once

#include "graph.hpp"
#include "instance.hpp"

namespace stridewise {

/// Changes affect only later launches, and it may be destroyed while launches are under way.
/// Where CUDA cannot make a change in place, the call waits for those launches and instantiates again.
class executable_graph : public detail::node_owner<executable_graph> {
 public:
  /// Instantiates the graph and takes it over, handles and all. If that throws, `source` keeps it.
  explicit executable_graph(graph&& source)
      : instance_(std::make_unique<detail::graph_instance>(finished_definition(source))) {
    source.definition_.reset();
  }

  /// Does not synchronise. Launches run one after another, whatever their streams.
  void launch(const context& where) { instance().launch(stream_of(where)); }

  /// Takes over another graph in place of its own, whose handles expire. If that throws, both stay as they were.
  void update(graph&& source) {
    instance().update(finished_definition(source));
    source.definition_.reset();
  }

  /// 1 at first, and one more for each `set` or `update` that could not be done in place.
  detail::int64_t instantiations() const { return instance().instantiations(); }

 private:
  friend class detail::node_owner<executable_graph>;

  static const std::shared_ptr<detail::graph_definition>& finished_definition(const graph& source) {
    if (source.definition().is_capturing()) detail::fail("the graph is still being captured");
    source.definition().check_usable();
    return source.definition_;
  }

  detail::graph_instance& instance() const {
    if (!instance_) detail::fail("the executable graph has been moved from");
    return *instance_;
  }

  detail::graph_definition& definition() const { return instance().definition(); }
  void replace(detail::chain& work, detail::step_list steps) { instance().replace(work, std::move(steps)); }

  std::unique_ptr<detail::graph_instance> instance_;
};

}  // namespace stridewise
