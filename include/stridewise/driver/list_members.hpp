// Checks and visits the members of a call over lists. They are described again each time that they are visited,
// since ten thousand described operands would not fit the cache.
#pragma once

#include "../kernel/call_facts.hpp"
#include "../plan/broadcast.hpp"
#include "../plan/check.hpp"
#include "../plan/list_check.hpp"
#include "../plan/problem.hpp"
#include "operands.hpp"

namespace stridewise::detail {

class list_members {
 public:
  size_t size() const { return size_.value_or(0); }

  /// Each list of the call says its length.
  void add_list(size_t length, const char* noun, int number) {
    if (size_ && length != *size_) {
      fail(noun, number, " is a list of ", length, ", but the lists before it have ", *size_, ": position ",
           std::min(length, *size_), " is missing from one");
    }
    size_ = length;
  }

  /// The mapping's operands at one position.
  virtual void describe(size_t position, call_operands& operands) const = 0;

  /// The bound call's `member_values` there.
  virtual void write_values(size_t position, void* to) const = 0;

  /// Which of the call's sources takes that position. Each has its own dtypes.
  virtual size_t variant_at(size_t /*position*/) const { return 0; }

  /// Either is null if there are no such results.
  virtual void run_on_host(const problem* /*results_for_each*/, const problem* /*results_over_all*/) const {}

  template <class Check>
  void check(Check& overlaps) const {
    for_each_described([&](size_t position, call_operands& operands) {
      check_memory(operands, broadcast(operands).size());
      overlaps.add(operands, position);
    });
    overlaps.run();
  }

  /// Calls `visit(position, problem)`. In a reduction every axis is reduced, and a position counter comes last.
  template <class Visit>
  void for_each(const reducer_facts& reducer, const Visit& visit) const {
    for_each_described([&](size_t position, call_operands& operands) {
      const bool reduces = reducer.state_bytes > 0;
      if (reduces) operands.add().kind = reducer.needs_positions ? role::position : role::none;
      const dims shape = broadcast(operands);
      visit(position, simplify(operands, shape, reduces ? first_axes(shape.size()) : 0));
    });
  }

 protected:
  ~list_members() = default;

 private:
  template <class Visit>
  void for_each_described(const Visit& visit) const {
    for (size_t position = 0; position < size(); ++position) {
      try {
        call_operands operands;
        describe(position, operands);
        visit(position, operands);
      } catch (const cuda_error&) {
        throw;
      } catch (const error& e) {
        throw error(text(e.what(), " (at position ", position, " of the lists)"));
      }
    }
  }

  std::optional<size_t> size_;
};

}  // namespace stridewise::detail
