// Scratch for a call of several passes, which keep things between them.
#pragma once

#include <vector>

#include "row_passes.hpp"

namespace stridewise::detail {

/// Hands out memory in turn: from an address on, or with none from the heap.
class arena {
 public:
  explicit arena(char* first) : first_(first) {}

  template <class T>
  T* take(int64_t count) {
    const int64_t bytes = round_up(std::max<int64_t>(count, 1) * int64_t{sizeof(T)}, chunk_bytes);
    char* const taken = first_ ? first_ + used_ : held_.emplace_back(new char[static_cast<size_t>(bytes)]).get();
    used_ += bytes;
    return reinterpret_cast<T*>(taken);
  }

  int64_t used() const { return used_; }

 private:
  char* first_;
  int64_t used_ = 0;
  std::vector<std::unique_ptr<char[]>> held_;
};

/// These passes are the call's own way, and no fallback that has been explained already.
class reviewed_pass_sink final : public pass_sink {
 public:
  using pass_sink::pass_sink;

  void review(const problem& work, const planning& given, const map_plan& plan) override {
    whole_.review(work, given, plan);
  }
  void review_rows(const problem& work, const row_plan& plan) override { whole_.review_rows(work, plan); }
  void review_refused_rows(const problem& work, const planning& given, bool are_tiled) override {
    whole_.review_refused_rows(work, given, are_tiled);
  }
  void review_general_blocks() override { whole_.review_general_blocks(); }
};

/// Runs `passes(sink, arena)`, each of which may ask that sink for scratch of its own. A call asks only once, so they
/// are rehearsed to learn how much. That also finds their mistakes before anything is written.
template <class Passes>
void run_rehearsed(launch_sink& sink, const Passes& passes) {
  if (sink.is_host()) {
    arena heap(nullptr);
    return passes(sink, heap);
  }
  explain_sink rehearsal(sink.device(), sink.is_batch_invariant);
  arena counted(unused_address<char>());
  passes(rehearsal, counted);
  const auto shared_bytes = static_cast<int64_t>(rehearsal.explained()->scratch_bytes);
  char* const memory = static_cast<char*>(sink.take_scratch(counted.used() + shared_bytes));
  reviewed_pass_sink own(sink, memory + counted.used());
  arena kept(memory);
  passes(own, kept);
}

}  // namespace stridewise::detail
