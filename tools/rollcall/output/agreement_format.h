#pragma once

#include <string>
#include <vector>

#include "codec/local/agreement.h"
#include "tools/rollcall/output/output.h"

// Formatting of epochs and of the quorum, for `epoch`, `status` and `top`.
namespace rollcall::cli {

std::string_view to_name(local::EpochState state);
TextStyle get_style(local::EpochState state);

// One labeled line. `text` is unescaped.
struct StatusLine {
  std::string_view label;
  std::string text;
  TextStyle style = TextStyle::kPlain;
};

// The quorum and its leader, followed by up to `max_group_count` epochs: unhealthy groups first.
std::vector<StatusLine> format_agreement_status(const local::AgreementStatus& status,
                                                std::size_t max_group_count);

// Adds the fields `quorum` and `epochs` to an open object.
void write_agreement_fields(JsonWriter& json, const local::AgreementStatus& status);

}  // namespace rollcall::cli
