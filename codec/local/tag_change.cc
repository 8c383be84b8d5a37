#include "codec/local/tag_change.h"

#include "codec/text/escape.h"

namespace rollcall::local {

std::optional<Refused> change_tags(Tags& tags, const Tags& set,
                                   const std::vector<std::string>& remove) {
  for (const std::string& key : remove) tags.erase(key);
  for (const auto& [key, value] : set) {
    if (key.empty() || key.contains('=') || (key + value).contains('\0')) {
      return Refused{ErrorCode::kInvalid, quote_text(key) + " is not a valid tag; use a " +
                                              "non-empty key without '=', and no NUL bytes"};
    }
    tags.insert_or_assign(key, value);
  }
  if (count_tag_bytes(tags) <= kMaxTagBytes) return std::nullopt;
  return Refused{ErrorCode::kTooLarge,
                 "the tags would be " + std::to_string(count_tag_bytes(tags)) +
                     " bytes, and the limit is " + std::to_string(kMaxTagBytes) + "; use fewer"};
}

}  // namespace rollcall::local
