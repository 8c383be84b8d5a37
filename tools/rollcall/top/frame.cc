#include "tools/rollcall/top/frame.h"

#include <algorithm>
#include <format>
#include <map>
#include <ranges>
#include <unordered_set>

#include "codec/hostlist/hostlist.h"
#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "tools/rollcall/output/agreement_format.h"
#include "tools/rollcall/output/table.h"
#include "tools/rollcall/output/text_format.h"
#include "tools/rollcall/progress/straggler_format.h"

namespace rollcall::cli {
namespace {

using local::Member;

constexpr std::size_t kLabelColumnWidth = 9;
constexpr std::size_t kAgeColumnWidth = 11;
constexpr std::size_t kMaxNameWidth = 20;
constexpr std::size_t kMaxProblemCount = 3;
constexpr std::size_t kMaxGroupCount = 2;
constexpr std::size_t kMaxStragglerCount = 2;  // for each group
constexpr std::size_t kMinEventRows = 4;
constexpr std::size_t kCellsPerBlock = 10;

// In ascending severity. A cell that aggregates several nodes shows their maximum.
enum class CellStatus : std::uint8_t {
  kAlive,
  kLeft,
  kWorkerFailed,
  kRailDown,
  kMissing,
  kSuspect,
  kFailed
};
struct CellStyle {
  const char* glyph;
  TextStyle style;
  std::string_view label;
};
constexpr std::array<CellStyle, 7> kCellStyles{{{".", TextStyle::kSuccess, "alive"},
                                                {"-", TextStyle::kDim, "left"},
                                                {"w", TextStyle::kWarning, "worker failed"},
                                                {"!", TextStyle::kWarning, "rail down"},
                                                {"_", TextStyle::kMissing, "missing"},
                                                {"?", TextStyle::kWarning, "suspect"},
                                                {"X", TextStyle::kError, "failed"}}};
const CellStyle& get_cell_style(CellStatus cell_status) {
  return kCellStyles.at(std::size_t(cell_status));
}

struct Cell {
  std::string name;  // escaped
  CellStatus cell_status;
};

std::size_t ceil_divide(std::size_t count, std::size_t divisor) {
  return (count + divisor - 1) / divisor;
}

// `text` is escaped.
std::string truncate_text(std::string text, std::size_t width) {
  if (get_text_width(text) <= width) return text;
  if (width == 0) return "";
  std::size_t end = 0;
  for (std::size_t character_count = 0; (text[end] & 0xc0) == 0x80 || ++character_count < width;)
    ++end;
  text.resize(end);
  return text + '>';
}

std::string fit_text(std::string_view text, std::size_t width) {
  std::string result = truncate_text(to_printable(text), width);
  return result.append(width - get_text_width(result), ' ');
}

Line make_labeled_line(std::string_view label, TextStyle style = TextStyle::kBold) {
  return {{fit_text(label, kLabelColumnWidth), style}};
}

CellStatus get_cell_status(const Member& node, bool has_failed_worker) {
  using enum CellStatus;
  constexpr std::array kStatusByState{kMissing, kAlive, kSuspect, kFailed, kLeft};
  if (node.status.state != State::kAlive) return kStatusByState.at(std::size_t(node.status.state));
  const bool has_down_rail =
      node.rails.udp == RailState::kDown || node.rails.psm2 == RailState::kDown ||
      std::ranges::contains(node.networks, RailState::kDown, &local::NamedRail::state);
  if (has_down_rail || has_inactive_port(node)) return kRailDown;
  return has_failed_worker ? kWorkerFailed : kAlive;
}

std::vector<Cell> make_cells(const ClusterView& view) {
  std::unordered_set<std::string_view> nodes_with_failed_workers;
  if (view.worker_counts.at(std::size_t(State::kFailed)) > 0) {
    for (const auto& [name, worker] : view.workers) {
      if (worker.status.state == State::kFailed) nodes_with_failed_workers.insert(worker.node);
    }
  }
  std::vector<Cell> cells;
  cells.reserve(view.nodes.size());
  for (const auto& [name, node] : view.nodes) {
    cells.push_back(
        {to_printable(name), get_cell_status(node, nodes_with_failed_workers.contains(name))});
  }
  return cells;
}

Line render_state_counts(std::string_view label, const local::StateCounts& counts) {
  Line line = make_labeled_line(label);
  for (const auto& [text, state] : list_state_counts(counts)) {
    line.push_back({text + "   ", get_style(state)});
  }
  if (line.size() == 1) line.push_back({"none", TextStyle::kDim});
  return line;
}

Line render_rails(const TopModel& model) {
  using RailCounts = std::array<std::size_t, kRailStateNames.size()>;
  PerRail<RailCounts> rail_counts;
  std::map<std::string_view, RailCounts> network_counts;
  for (const auto& [node_name, node] : model.view.nodes) {
    if (!node.status.is_live()) continue;
    for (const Rail rail : kRails) ++rail_counts[rail].at(std::size_t(node.rails[rail]));
    for (const auto& [name, state] : node.networks) ++network_counts[name].at(std::size_t(state));
  }
  Line line = make_labeled_line("rails");
  const auto add_rail = [&line](std::string_view name, const RailCounts& counts, Duration rtt) {
    const auto [off, up, down] = counts;
    line.push_back({to_printable(name) + ' '});
    if (up + down == 0) line.push_back({"off", TextStyle::kDim});
    if (up + down > 0) line.push_back({std::to_string(up) + " up", TextStyle::kSuccess});
    if (down > 0) line.push_back({", " + std::to_string(down) + " down", TextStyle::kWarning});
    if (rtt > Duration::zero()) line.push_back({", " + format_rounded_duration(rtt)});
    line.push_back({"   "});
  };
  for (const Rail rail : kRails) {
    add_rail(to_name(rail), rail_counts[rail],
             model.status ? model.status->rails[rail].counters.round_trip : Duration());
  }
  for (const auto& [name, counts] : network_counts) add_rail(name, counts, {});
  return line;
}

Frame render_header(const TopModel& model) {
  Frame lines{make_labeled_line("rollcall")};
  if (model.status) {
    lines[0].push_back({"cluster " + to_printable(model.status->cluster) + ", as " +
                        to_printable(model.status->self.name) + " sees it"});
  }
  if (!model.stale_reason.empty())
    lines.push_back({{to_printable(model.stale_reason), TextStyle::kError}});
  if (!model.view.synced) return lines;
  if (model.view.isolated) lines.push_back({{std::string(kIsolatedMessage), TextStyle::kError}});
  if (model.is_in_minority()) lines.push_back({{std::string(kMinorityMessage), TextStyle::kError}});
  lines.push_back(render_state_counts("nodes", model.view.node_counts));
  lines.push_back(render_state_counts("workers", model.view.worker_counts));
  lines.push_back(render_rails(model));
  if (!model.status || model.status->agreement.quorum == local::QuorumState::kUnused) return lines;
  for (const auto& [label, text, style] :
       format_agreement_status(model.status->agreement, kMaxGroupCount)) {
    lines.push_back(make_labeled_line(label));
    lines.back().push_back({to_printable(text), style});
  }
  return lines;
}

// Lists unhealthy nodes by name, which compact cells omit, stragglers, and the agent's problems.
Frame render_problems(const TopModel& model, const std::vector<Cell>& cells) {
  Frame lines;
  for (const CellStatus cell_status :
       {CellStatus::kFailed, CellStatus::kSuspect, CellStatus::kMissing, CellStatus::kRailDown}) {
    std::vector<std::string> names;
    for (const Cell& cell : cells) {
      if (cell.cell_status == cell_status) names.push_back(cell.name);
    }
    if (names.empty()) continue;
    const auto& [glyph, style, label] = get_cell_style(cell_status);
    lines.push_back(
        make_labeled_line(cell_status == CellStatus::kRailDown ? "rail" : label, style));
    lines.back().push_back({hostlist::compress_hosts(std::move(names))});
  }
  for (const local::GroupProgress& group : model.groups) {
    if (group.straggler_count == 0) continue;
    lines.push_back(make_labeled_line("behind", TextStyle::kWarning));
    lines.back().push_back({to_printable(format_straggler_summary(group, kMaxStragglerCount))});
  }
  if (!model.status) return lines;
  const std::size_t max_line_count = lines.size() + kMaxProblemCount;
  for (const local::Problem& problem : model.status->problems) {
    const bool is_already_listed =
        problem.kind == "missing" || problem.kind == "isolated" || problem.kind == "minority";
    if (is_already_listed || lines.size() == max_line_count) continue;
    lines.push_back(make_labeled_line("problem", TextStyle::kWarning));
    lines.back().push_back({to_printable(problem.text)});
  }
  return lines;
}

// The legend for the glyphs in use.
Line render_legend(const std::vector<Cell>& cells, std::size_t nodes_per_cell) {
  Line line = make_labeled_line("legend", TextStyle::kDim);
  if (nodes_per_cell > 1) {
    line.push_back({"worst of " + format_count(nodes_per_cell, "node") + ":  ", TextStyle::kDim});
  }
  for (const auto& [index, cell_style] : std::views::enumerate(kCellStyles)) {
    if (!std::ranges::contains(cells, CellStatus(index), &Cell::cell_status)) continue;
    line.push_back({cell_style.glyph, cell_style.style});
    line.push_back({std::format(" {}  ", cell_style.label), TextStyle::kDim});
  }
  return line;
}

// Uses the first layout that fits: named cells, one glyph per node, or one per several nodes.
Frame render_grid(const std::vector<Cell>& cells, TerminalSize size) {
  std::size_t name_width = 1;
  for (const Cell& cell : cells) name_width = std::max(name_width, get_text_width(cell.name));
  name_width = std::min(name_width, kMaxNameWidth);

  Frame lines;
  const std::size_t names_per_row = std::max<std::size_t>((size.columns + 2) / (name_width + 4), 1);
  if (ceil_divide(cells.size(), names_per_row) <= size.rows) {
    for (const auto row : cells | std::views::chunk(names_per_row)) {
      Line& line = lines.emplace_back();
      for (const Cell& cell : row) {
        const auto& [glyph, style, label] = get_cell_style(cell.cell_status);
        line.push_back({std::format("{} {}  ", glyph, fit_text(cell.name, name_width)), style});
      }
    }
    lines.push_back(render_legend(cells, 1));
    return lines;
  }

  const std::size_t available_width = size.columns - std::min(size.columns, name_width);
  const std::size_t cells_per_row =
      std::max<std::size_t>(available_width / (kCellsPerBlock + 1), 1) * kCellsPerBlock;
  const std::size_t nodes_per_cell = ceil_divide(cells.size(), cells_per_row * size.rows);
  for (const auto row : cells | std::views::chunk(nodes_per_cell * cells_per_row)) {
    Line& line = lines.emplace_back(Line{{fit_text(row[0].name, name_width), TextStyle::kDim}});
    for (const auto [index, nodes] :
         std::views::enumerate(row | std::views::chunk(nodes_per_cell))) {
      const CellStatus worst = std::ranges::max_element(nodes, {}, &Cell::cell_status)->cell_status;
      if (index % kCellsPerBlock == 0) line.push_back({" "});
      line.push_back({get_cell_style(worst).glyph, get_cell_style(worst).style});
    }
  }
  lines.push_back(render_legend(cells, nodes_per_cell));
  return lines;
}

Frame render_events(const TopModel& model, std::size_t rows, local::WallTime now) {
  const auto events = model.recent_events | std::views::take(rows);
  std::size_t name_width = 0;
  for (const local::Event& event : events) {
    name_width = std::max(name_width, get_text_width(to_printable(get_event_subject(event))));
  }
  Frame lines;
  for (const local::Event& event : events) {
    lines.push_back(
        {{fit_text(format_age(now - event.time) + " ago", kAgeColumnWidth), TextStyle::kDim},
         {fit_text(to_name(event.type), kEventColumnWidth), get_style(event)},
         {fit_text(get_event_subject(event), std::min(name_width, 2 * kMaxNameWidth))},
         {"  " + to_printable(describe_event(event))}});
  }
  return lines;
}

void crop_frame(Frame& frame, TerminalSize size) {
  frame.resize(std::min(frame.size(), size.rows));
  for (Line& line : frame) {
    while (!line.empty()) {
      line.back().text.erase(line.back().text.find_last_not_of(' ') + 1);
      if (!line.back().text.empty()) break;
      line.pop_back();
    }
    std::size_t available_width = size.columns;
    for (Span& span : line) {
      span.text = truncate_text(std::move(span.text), available_width);
      available_width -= get_text_width(span.text);
    }
  }
}

}  // namespace

Frame render_frame(const TopModel& model, TerminalSize size, local::WallTime now) {
  Frame frame = render_header(model);
  const auto append_section = [&frame](const Frame& section) {
    if (section.empty()) return;
    frame.emplace_back();
    frame.append_range(section);
  };
  const auto count_free_rows = [&](std::size_t reserved) {
    return size.rows - std::min(size.rows, frame.size() + 1 + reserved);
  };
  if (model.view.synced) {
    const std::vector<Cell> cells = make_cells(model.view);
    const Frame problem_lines = render_problems(model, cells);
    const std::size_t reserved_rows =
        1 + (1 + problem_lines.size()) + 1 + std::max(kMinEventRows, size.rows / 5);
    append_section(render_grid(
        cells, {size.columns, std::max<std::size_t>(count_free_rows(reserved_rows), 1)}));
    append_section(problem_lines);
  }
  append_section(render_events(model, count_free_rows(0), now));
  crop_frame(frame, size);
  return frame;
}

}  // namespace rollcall::cli
