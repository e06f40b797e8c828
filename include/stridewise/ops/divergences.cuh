// Divergences between the softmax of a student's logits and of a teacher's, for sw::rowwise. Those two are the inputs,
// and the output is for each row. A logit of -inf is a class with no probability.
#pragma once

#include "entropy.cuh"
#include "probability.cuh"

namespace stridewise::ops {

/// Kullback and Leibler's: the sum of p (log p - log q), where p is the teacher's and q the student's.
struct kl_divergence {
  static constexpr auto reducer = stages(each(log_normalizer, log_normalizer), sum.unsaved());

  /// One class's part.
  struct part {
    template <class T>
    STRIDEWISE_FN T operator()(T log_q, T log_p) const {
      const T p = fast::exp(log_p);
      return p == 0 ? T{0} : p * (log_p - log_q);
    }

    template <class T>
    STRIDEWISE_FN ::cuda::std::tuple<T, T> derivative(T log_q, T log_p) const {
      const T p = fast::exp(log_p);
      return {-p, (*this)(log_q, log_p) + p};
    }
  };

  template <class T>
  STRIDEWISE_FN T term(T student_max, T student_log, T teacher_max, T teacher_log, T student, T teacher) const {
    return stridewise::call(part{}, ops::log_probability(student, student_max, student_log),
                            ops::log_probability(teacher, teacher_max, teacher_log));
  }

  template <class T>
  STRIDEWISE_FN T operator()(T, T, T, T, T divergence, T /*student*/, T /*teacher*/) const {
    return divergence;
  }
};

/// Jensen and Shannon's: beta KL(p, m) + (1 - beta) KL(q, m), where m is the mixture beta p + (1 - beta) q.
struct js_divergence {
  static constexpr auto reducer = kl_divergence::reducer;
  probability beta = 0.5;

  /// One class's part, which is the sum of its own two partial derivatives.
  struct part {
    double beta;

    template <class T>
    STRIDEWISE_FN T operator()(T log_q, T log_p) const {
      const auto [of_greater, of_lesser] = by_size(log_q, log_p);
      return of_greater + of_lesser;
    }

    template <class T>
    STRIDEWISE_FN ::cuda::std::tuple<T, T> derivative(T log_q, T log_p) const {
      const auto [of_greater, of_lesser] = by_size(log_q, log_p);
      return {log_p > log_q ? of_lesser : of_greater, log_p > log_q ? of_greater : of_lesser};
    }

   private:
    /// In units of the greater probability, the mixture does not underflow, and its logarithm's error is of the size
    /// that rounding the others brings anyway.
    template <class T>
    STRIDEWISE_FN ::cuda::std::tuple<T, T> by_size(T log_q, T log_p) const {
      using Real = plain_t<T>;
      const bool is_p = log_p > log_q;
      const T log_unit = ops::finite_log(is_p ? log_p : log_q);
      const T gap = ops::finite_log((is_p ? log_q : log_p) - log_unit);
      const Real of_p = static_cast<Real>(beta);
      const Real of_q = static_cast<Real>(1 - beta);
      const Real greater = is_p ? of_p : of_q;
      const T lesser = (is_p ? of_q : of_p) * fast::exp(gap);
      const T log_m =
          detail::log_of_normal(greater + lesser + ::cuda::std::numeric_limits<Real>::min());  // a weight may be 0
      const T unit = fast::exp(log_unit);
      return {-unit * greater * log_m, unit * lesser * (gap - log_m)};
    }
  };

  template <class T>
  STRIDEWISE_FN T term(T student_max, T student_log, T teacher_max, T teacher_log, T student, T teacher) const {
    return stridewise::call(part{beta}, ops::log_probability(student, student_max, student_log),
                            ops::log_probability(teacher, teacher_max, teacher_log));
  }

  template <class T>
  STRIDEWISE_FN T operator()(T, T, T, T, T divergence, T /*student*/, T /*teacher*/) const {
    return divergence;
  }
};

}  // namespace stridewise::ops
