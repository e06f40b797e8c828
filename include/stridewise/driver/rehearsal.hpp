// Scratch for a call of several passes, which keep things between them.
#pragma once

#include <vector>

#include "../runtime/sink.hpp"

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

/// For the passes of a call that has checked its pointers and taken its scratch.
class pass_sink : public launch_sink {
 public:
  pass_sink(launch_sink& whole, void* scratch)
      : launch_sink(whole.is_batch_invariant), whole_(whole), scratch_(scratch) {}

  bool is_host() const override { return whole_.is_host(); }
  gpu device() override { return whole_.device(); }
  void* take_scratch(int64_t) override { return scratch_; }
  void send(const kernel_source& source, const launch& work) override { whole_.send(source, work); }

  bool fits_clusters(const kernel_source& source, kernel_kind kind, const launch_shape& shape) override {
    return whole_.fits_clusters(source, kind, shape);
  }

 protected:
  launch_sink& whole_;

 private:
  void* scratch_;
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

/// What `passes(sink, arena)` keep in the arena, and the most that one of them asks the sink for.
struct rehearsed_bytes {
  int64_t kept;
  int64_t shared;

  int64_t total() const { return kept + shared; }
};

template <class Passes>
rehearsed_bytes rehearse(launch_sink& sink, const Passes& passes) {
  explain_sink rehearsal(sink.device(), sink.is_batch_invariant);
  arena counted(unused_address<char>());
  passes(rehearsal, counted);
  return {counted.used(), static_cast<int64_t>(rehearsal.explained()->scratch_bytes)};
}

/// A call asks for scratch only once, so its passes are rehearsed to learn how much. That also finds their mistakes
/// before anything is written.
template <class PassSink = reviewed_pass_sink, class Passes>
void run_rehearsed(launch_sink& sink, const Passes& passes) {
  if (sink.is_host()) {
    arena heap(nullptr);
    return passes(sink, heap);
  }
  const rehearsed_bytes bytes = rehearse(sink, passes);
  char* const memory = static_cast<char*>(sink.take_scratch(bytes.total()));
  PassSink own(sink, memory + bytes.kept);
  arena kept(memory);
  passes(own, kept);
}

}  // namespace stridewise::detail
