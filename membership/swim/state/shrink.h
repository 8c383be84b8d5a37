#pragma once

#include <cstddef>

namespace rollcall::swim {

// Containers retain peak capacity. Shrinking only when size < capacity / 4 keeps the amortized cost
// of a removal constant. `table` is a vector or a hash map.
void shrink_if_sparse(auto& table) {
  const auto is_sparse = [&](std::size_t size) { return size > 64 && table.size() < size / 4; };
  if constexpr (requires { table.rehash(0); }) {
    if (is_sparse(table.bucket_count())) table.rehash(0);
  } else if (is_sparse(table.capacity())) {
    table.shrink_to_fit();
  }
}

}  // namespace rollcall::swim
