// A kernel's first argument: all of a call that has a type. bind/bind.hpp makes it.
#pragma once

#include "../functor/operand_types.hpp"
#include "../functor/row.hpp"
#include "../reducers/selection.hpp"
#include "gather_layout.hpp"
#include "params.hpp"
#include "quantized_layout.hpp"

namespace stridewise::detail {

/// Takes the place of a reducer, in a call that has none.
struct no_reducer {
  using state = char;
};

/// The number after a reducer's last operand, or `Otherwise` if it has none.
template <class Reducer, int Otherwise>
inline constexpr int operands_through = Otherwise;
template <class Inner, class Operands, int Otherwise>
inline constexpr int operands_through<bound_output<Inner, Operands>, Otherwise> = Operands::end;
template <class First, class Second, int Otherwise>
inline constexpr int operands_through<bound_pair<First, Second>, Otherwise> = operands_through<Second, Otherwise>;

/// An elementwise call or a reduction. A compact one has only the kernels that take single elements.
template <class Map, class Reducer, bool IsCompact>
struct bound_call {
  using map_type = Map;
  using reducer_type = Reducer;
  using columns_type = no_reducer;
  static constexpr bool is_compact = IsCompact;
  static constexpr bool has_rows = false;
  static constexpr int operand_count = operands_through<Reducer, Map::end>;

  Map map;
  Reducer reducer;

  // A call that is compiled at run time has these too, and makes its bound call on the GPU.
  STRIDEWISE_FN const bound_call& bound() const { return *this; }
  using member_values = decltype(Map::inputs);
  STRIDEWISE_FN static member_values inputs_of(const member_values& values) { return values; }
};

/// A row call. `Map` has the functor, its inputs and the whole-shaped outputs, and `RowOutputs` those for each row.
/// `Columns` reduces the reduced outputs.
template <class Map, class RowOutputs, class Stages, class Columns, bool IsCompact>
struct bound_rows {
  using map_type = Map;
  using row_outputs = RowOutputs;
  using reducer_type = Stages;
  using columns_type = Columns;
  static constexpr bool is_compact = IsCompact;
  static constexpr bool has_rows = true;
  static constexpr int operand_count = operands_through<Columns, RowOutputs::end>;

  Map map;
  Stages stages;
  Columns columns;

  STRIDEWISE_FN const bound_rows& bound() const { return *this; }
  using member_values = tuple<>;
};

/// Either of those, with the layouts of its quantised outputs.
template <class Call, int Count>
struct quantizing : Call {
  batch<quantized_layout, Count> layouts;

  STRIDEWISE_FN const quantizing& bound() const { return *this; }
};

struct selection_facts {
  bool has_cutoff = false;
  bool narrows = false;   // its rows, to their top k
  uint64_t narrow = 0;    // a bit for each operand that has only those
  int64_t key_bytes = 0;  // if it finds them itself;
  int state_input = -1;   // else this input has their positions
  bool saves = false;     // such a state, as its last output
  bool clears = false;    // its outputs first, since it is a backward pass

  constexpr bool exists() const { return has_cutoff || narrows; }
};

/// A row call of a functor that autodiff/narrowed.hpp has made. `State` numbers the input that a derivative has its
/// positions from.
template <class Rows, class Top, int State, uint64_t Narrow, bool Saves>
struct narrowing : Rows {
  Top top;

  STRIDEWISE_FN const narrowing& bound() const { return *this; }
};

template <class Call>
inline constexpr selection_facts selection_of{has_cutoff<typename Call::reducer_type>};

template <class Rows, class Top, int State, uint64_t Narrow, bool Saves>
constexpr selection_facts find_selection() {
  using Map = typename Rows::map_type;
  selection_facts facts{has_cutoff<typename Rows::reducer_type>, true, Narrow};
  if constexpr (State >= 0) facts.state_input = State;
  else facts.key_bytes = sizeof(tuple_result_t<decltype(Top::f), typename Map::arguments>) <= 4 ? 4 : 8;
  facts.saves = Saves;
  facts.clears = State >= 0 && (Narrow & 1) == 0;
  return facts;
}

template <class Rows, class Top, int State, uint64_t Narrow, bool Saves>
inline constexpr selection_facts selection_of<narrowing<Rows, Top, State, Narrow, Saves>> =
    find_selection<Rows, Top, State, Narrow, Saves>();

template <class Call>
using bound_t = cstd::decay_t<decltype(cstd::declval<const Call&>().bound())>;

template <class Call>
using map_of = typename bound_t<Call>::map_type;

template <class Call>
using state_in = typename bound_t<Call>::reducer_type::state;

}  // namespace stridewise::detail
