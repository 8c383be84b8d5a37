#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codec/base/bytes.h"
#include "codec/workers/record.h"

namespace rollcall::workers {

// The worker records stored in one slot.
//
// Every node receives and stores every page, so each record is delta-encoded against the previous
// one: about 12 bytes, a third of packed Cap'n Proto. Removing a record, or replacing it with a
// stub, never increases the encoded size.
struct Page {
  std::vector<WorkerRecord> records;

  bool operator==(const Page&) const = default;
};

Bytes encode_page(const Page& page);
// Returns nullopt if `bytes` is malformed or contains an out-of-range value.
std::optional<Page> decode_page(ByteView bytes);

}  // namespace rollcall::workers
