#pragma once

#include <functional>
#include <span>
#include <vector>

namespace ratoon {

// A function's value and derivatives at one point.
struct LocalShape {
  double value = 0;
  std::vector<double> gradient;
  std::vector<double> curvature;  // the Hessian's diagonal, which must be positive
};

// A lowest point of a smooth convex function, by L-BFGS. A coordinate whose gradient is always 0 stays put.
std::vector<double> minimise(const std::function<LocalShape(std::span<const double>)>& function,
                             std::vector<double> point);

double inner_product_of(std::span<const double> a, std::span<const double> b);

}  // namespace ratoon
