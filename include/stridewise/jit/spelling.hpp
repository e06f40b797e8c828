// Spells dtypes, users' names and the codecs of formats, for a call that has no types.
#pragma once

#include "../operator/signature.hpp"
#include "compiler.hpp"

namespace stridewise::detail {

inline std::string spelling_of(dtype type) {
#define STRIDEWISE_DETAIL_COLUMN(enumerator, name, Type, ...) #Type,
  constexpr const char* spellings[] = {STRIDEWISE_DETAIL_DTYPES(STRIDEWISE_DETAIL_COLUMN)};
#undef STRIDEWISE_DETAIL_COLUMN
  return spellings[static_cast<int>(type)];
}

/// Anything but a name would be code, and is refused.
inline std::string checked_name(const std::string& name, const char* what) {
  for (size_t start = 0, end = 0; end != std::string::npos; start = end + 2) {
    end = name.find("::", start);
    if (!is_identifier(name.substr(start, end - start))) {
      fail(detail::quoted(name), " cannot name a ", what,
           "; expected an identifier, such as Square or sw::sum. An expression goes in the source, as a constexpr "
           "variable");
    }
  }
  return name;
}

/// A user's struct in the call's source, which must agree with what the host knows of it.
inline std::string spell_own_codec(const std::string& name, const codec_facts& facts) {
  return text("codec_like<::", checked_name(name, "format"), ", ", facts.block, ", ", facts.bits, ", ",
              spelling_of(facts.scale), ", ", facts.has_tensor_scale, '>');
}

template <class Codec>
using codec_name_t = decltype(std::string(Codec::name));

template <class Codec>
std::string spell_codec(type_tag<Codec>) {
  static_assert(compiles<codec_name_t, Codec>,
                "Stridewise: for the run-time compiler, a format needs a `static constexpr const char* name`, under "
                "which the functor's source has it too");
  return spell_own_codec(Codec::name, facts_of_codec<Codec>);
}

template <class Element, bool Floors>
std::string spell_codec(type_tag<mx_codec<Element, Floors>>) {
  return "mx_codec<" + spelling_of(dtype_of<Element>) + (Floors ? ", true>" : ", false>");
}

template <class Element>
std::string spell_codec(type_tag<float_scaled_codec<Element>>) {
  return "float_scaled_codec<" + spelling_of(dtype_of<Element>) + '>';
}

inline std::string spell_codec(type_tag<nvfp4_codec>) {
  return "nvfp4_codec";
}

template <class Codec>
std::string spell_codec(type_tag<stochastic_codec<Codec>>) {
  return "stochastic_codec<" + detail::spell_codec(type_tag<Codec>{}) + '>';
}

}  // namespace stridewise::detail
