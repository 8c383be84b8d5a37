#include "tools/rollcall/why/html_report.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <functional>
#include <numeric>
#include <ranges>
#include <unordered_set>

#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "codec/text/natural_order.h"

namespace rollcall::why {
namespace {

// Colors c0 to c5 are Okabe and Ito's, which remain distinct with color blindness.
constexpr std::string_view kPageStart = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body{font:15px/1.45 system-ui,sans-serif;color:#222;background:#fff;max-width:1100px;
margin:24px auto;padding:0 16px;overflow-wrap:anywhere}
h1{font-size:22px;margin:4px 0}h2{font-size:17px;margin:28px 0 4px}p{margin:4px 0}
.dim{color:#666}.note{background:#fff4d6;padding:6px 10px;margin:8px 0}
pre{background:#f4f4f4;padding:10px;white-space:pre-wrap}
td{padding:2px 10px 2px 0;vertical-align:top}td:first-child{text-align:right;white-space:nowrap}
svg{width:100%;font-size:12px}text{fill:#555}.grid{stroke:#c4ccd3}.up{fill:#dde3e8}
.epoch{stroke:#555;stroke-dasharray:3 3}.ring{fill:none;stroke:#222;stroke-width:2}
.first{fill:#222;font-weight:600;paint-order:stroke;stroke:#fff;stroke-width:4}
.range{opacity:.3}rect[class*=c]{fill:currentColor}
.c0{color:#d55e00}.c1{color:#0072b2}.c2{color:#009e73}.c3{color:#cc79a7}.c4{color:#e69f00}
.c5{color:#56b4e9}.c6{color:#777}
</style>
)";
constexpr std::size_t kOtherColor = 6;

// In SVG units, which are pixels at the page's full width.
constexpr double kWidth = 1100;
constexpr double kPlotLeft = 130;
constexpr double kPlotWidth = 940;
constexpr double kPlotTop = 28;
constexpr double kMaxPlotHeight = 600;
constexpr double kMaxRowHeight = 18;
constexpr double kLabelHeight = 15;
constexpr double kMarkerSize = 4;
constexpr std::size_t kMaxLabelBytes = 18;

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char character : to_printable(text)) {
    if (std::string_view("&<>\"'").contains(character)) {
      escaped += std::format("&#{};", int(character));
    } else {
      escaped += character;
    }
  }
  return escaped;
}

struct TimeAxis {
  std::function<double(std::int64_t time_us)> get_fraction;  // 0 to 1 within the plot
  std::vector<std::pair<std::int64_t, std::string>> ticks;
};

std::string format_tick(std::int64_t offset_us) {
  return offset_us == 0 ? "0" : format_duration(std::chrono::microseconds(std::abs(offset_us)));
}

TimeAxis make_linear_axis(std::int64_t start_us, std::int64_t end_us) {
  constexpr std::int64_t kMaxTickCount = 10;
  const std::int64_t length_us = std::max<std::int64_t>(end_us - start_us, 1000);
  TimeAxis axis{
      [=](std::int64_t time_us) { return double(time_us - start_us) / double(length_us); }};
  // 1, 2 or 5 times a power of ten, of microseconds, minutes or hours.
  const std::int64_t unit_us = length_us > 18'000'000'000 ? 3'600'000'000
                               : length_us > 300'000'000  ? 60'000'000
                                                          : 1;
  std::int64_t step = 1;
  for (int index = 0; length_us / unit_us / step >= kMaxTickCount; ++index)
    step = index % 3 == 1 ? step / 2 * 5 : step * 2;
  for (std::int64_t offset_us = 0; offset_us <= length_us; offset_us += step * unit_us)
    axis.ticks.emplace_back(start_us + offset_us, format_tick(offset_us));
  return axis;
}

// Linear within a millisecond of `origin_us`, and logarithmic beyond, in both directions.
TimeAxis make_logarithmic_axis(std::int64_t origin_us, std::int64_t start_us, std::int64_t end_us) {
  const auto compress = [=](std::int64_t time_us) {
    return std::asinh(double(time_us - origin_us) / 1000);
  };
  const double low = compress(start_us) - 0.2;
  const double high = compress(std::max(end_us, origin_us + 10'000)) + 0.2;
  TimeAxis axis{[=](std::int64_t time_us) { return (compress(time_us) - low) / (high - low); },
                {{origin_us, "0"}}};
  for (std::int64_t offset_us = 1000; offset_us <= 1'000'000'000'000; offset_us *= 10) {
    axis.ticks.emplace_back(origin_us + offset_us, '+' + format_tick(offset_us));
    axis.ticks.emplace_back(origin_us - offset_us, '-' + format_tick(offset_us));
  }
  return axis;
}

class PageRenderer {
 public:
  PageRenderer(const History& history, const Analysis& analysis)
      : history_(history), analysis_(analysis), host_order_(history.hosts.size()) {
    std::ranges::iota(host_order_, 0);
    std::ranges::sort(host_order_, NaturalLess{},
                      [&](std::size_t host) -> const auto& { return history.hosts[host].name; });
    host_rows_.resize(host_order_.size());
    for (const auto [row, host] : std::views::enumerate(host_order_)) host_rows_[host] = row;
    row_count_ =
        host_order_.size() + std::ranges::contains(history.failures, kNoHost, &Failure::host);
    row_height_ = std::min(kMaxRowHeight, kMaxPlotHeight / double(row_count_));
    if (analysis.first != nullptr) cause_keys_.push_back(analysis.first->cause.get_key());
    for (const FailureGroup& group : analysis.groups) {
      const std::uint32_t key = group.failures.front()->cause.get_key();
      if (!std::ranges::contains(cause_keys_, key)) cause_keys_.push_back(key);
    }
  }

  std::string render_page(const Summary& summary) && {
    page_ = kPageStart;
    write("<title>rollcall why: {}</title>\n", escape_html(history_.cluster));
    write_summary(summary);
    if (const Failure* first = analysis_.first) {
      page_ +=
          "<h2>Around the first failure</h2><p class=dim>The scale is logarithmic. A pale bar "
          "is the uncertainty of a time, and a dashed line an epoch.</p>\n";
      const std::span<const Failure> incident = analysis_.first_incident;
      write_timeline(make_logarithmic_axis(
                         first->time_us,
                         std::min(first->get_earliest_time(), incident.front().get_earliest_time()),
                         incident.back().get_latest_time()),
                     incident, /*shows_uncertainty=*/true);
    }
    page_ += "<h2>The whole job</h2><p class=dim>A grey bar runs while the host's agent did.</p>\n";
    write_timeline(make_linear_axis(history_.start_us, history_.end_us), history_.failures,
                   /*shows_uncertainty=*/false);
    return std::move(page_) + "</html>\n";
  }

 private:
  template <typename... Arguments>
  void write(std::format_string<Arguments...> format, Arguments&&... arguments) {
    page_ += std::format(format, std::forward<Arguments>(arguments)...);
  }

  [[nodiscard]] std::size_t get_color(const Cause& cause) const {
    const auto found = std::ranges::find(cause_keys_, cause.get_key());
    return found == cause_keys_.end()
               ? kOtherColor
               : std::min<std::size_t>(found - cause_keys_.begin(), kOtherColor);
  }
  // The center of a host's row. Ranks that never started share the last row.
  [[nodiscard]] double get_y(std::size_t host) const {
    const std::size_t row = host == kNoHost ? row_count_ - 1 : host_rows_[host];
    return kPlotTop + (double(row) + 0.5) * row_height_;
  }
  [[nodiscard]] double get_bottom() const { return kPlotTop + double(row_count_) * row_height_; }
  static double get_x(const TimeAxis& axis, std::int64_t time_us) {
    return kPlotLeft + kPlotWidth * std::clamp(axis.get_fraction(time_us), 0.0, 1.0);
  }
  static bool is_visible(const TimeAxis& axis, std::int64_t time_us) {
    return axis.get_fraction(time_us) >= 0 && axis.get_fraction(time_us) <= 1;
  }

  void write_summary(const Summary& summary) {
    write("<p class=dim>{}</p>\n", escape_html(summary.job));
    if (analysis_.first == nullptr) {
      page_ += "<h1>No failure was recorded</h1>\n";
    } else {
      write("<h1><span class=c0>&#9632;</span> First failure: {}</h1><p class=dim>{}</p>\n",
            escape_html(summary.first_failure), escape_html(summary.first_details));
    }
    if (!summary.order_note.empty())
      write("<p class=note>{}</p>\n", escape_html(summary.order_note));
    if (!summary.stderr_lines.empty()) {
      page_ += "<h2>The end of its standard error</h2><pre>\n";
      for (const std::string& line : summary.stderr_lines) page_ += escape_html(line) + '\n';
      page_ += "</pre>\n";
    }
    if (!summary.rows.empty()) page_ += "<h2>What followed</h2><table>\n";
    for (const SummaryRow& row : summary.rows) {
      write("<tr><td>{}<td class=c{}>{}<td>{}\n",
            format_offset(row.time_us - analysis_.first->time_us),
            row.cause ? get_color(*row.cause) : kOtherColor, row.cause ? "&#9632;" : "&#9482;",
            escape_html(row.text));
    }
    if (!summary.rows.empty()) page_ += "</table>\n";
    for (const std::string& note : summary.notes)
      write("<p class=note>{}</p>\n", escape_html(note));
  }

  void write_timeline(const TimeAxis& axis, std::span<const Failure> failures,
                      bool shows_uncertainty) {
    write("<svg viewBox=\"0 0 {} {:.0f}\" role=img aria-label=\"Hosts against time\">\n", kWidth,
          get_bottom() + 12);
    write_host_labels();
    write_host_bars(axis);
    for (const auto& [time_us, label] : axis.ticks) {
      if (!is_visible(axis, time_us)) continue;
      write_vertical_line(get_x(axis, time_us), "grid", "");
      write("<text x={:.1f} y=14 text-anchor=middle>{}</text>\n", get_x(axis, time_us), label);
    }
    std::unordered_set<int> epoch_columns;
    for (const journal::EpochRecord& epoch : history_.epochs) {
      const double x = get_x(axis, std::int64_t(epoch.time_us));
      if (!is_visible(axis, std::int64_t(epoch.time_us)) ||
          !epoch_columns.insert(int(x / kMarkerSize)).second) {
        continue;
      }
      write_vertical_line(x, "epoch", std::format("epoch {} of {}", epoch.number, epoch.group));
    }
    write_markers(axis, failures, shows_uncertainty);
    page_ += "</svg>\n";
  }

  void write_vertical_line(double x, std::string_view css_class, std::string_view title) {
    write("<line class={0} x1={1:.1f} x2={1:.1f} y1={2} y2={3:.1f}><title>{4}</title></line>\n",
          css_class, x, kPlotTop - 8, get_bottom(), escape_html(title));
  }

  void write_host_labels() {
    const auto write_label = [this](std::size_t host, std::string_view name) {
      const bool is_long = name.size() > kMaxLabelBytes;
      write("<text x={} y={:.1f} text-anchor=end>{}{}</text>\n", kPlotLeft - 12, get_y(host) + 4,
            is_long ? "&#8230;" : "",
            escape_html(is_long ? name.substr(name.size() - kMaxLabelBytes + 1) : name));
    };
    const auto stride = std::size_t(std::ceil(kLabelHeight / row_height_));
    const bool has_extra_row = row_count_ > host_order_.size();
    for (std::size_t row = 0; row + (has_extra_row ? stride : 0) < row_count_; row += stride)
      write_label(host_order_[row], history_.hosts[host_order_[row]].name);
    if (has_extra_row) write_label(kNoHost, "never started");
  }

  // A bar runs from the first join to the leave, or to a failure that nothing followed.
  void write_host_bars(const TimeAxis& axis) {
    std::vector<std::int64_t> end_times(history_.hosts.size(), history_.end_us);
    for (const Failure& failure : history_.failures) {
      if (failure.cause.kind == local::Kind::kNode && failure.host != kNoHost &&
          failure.instance == history_.hosts[failure.host].latest_generation &&
          !history_.find_recovery_time(failure)) {
        end_times[failure.host] = std::min(end_times[failure.host], failure.time_us);
      }
    }
    const double height = row_height_ < kMarkerSize ? row_height_ : row_height_ * 0.6;
    page_ += "<path class=up d=\"";
    for (const auto [index, host] : std::views::enumerate(history_.hosts)) {
      const double left = get_x(axis, std::min(host.joined_us, history_.end_us));
      const double right = get_x(axis, std::min(host.left_us, end_times[index]));
      write("M{0:.1f} {1:.2f}H{2:.1f}v{3:.2f}H{0:.1f}z", left, get_y(index) - height / 2, right,
            height);
    }
    page_ += "\"/>\n";
  }

  // Draws one marker for each cell of a grid, in the color of its earliest failure.
  void write_markers(const TimeAxis& axis, std::span<const Failure> failures,
                     bool shows_uncertainty) {
    std::unordered_set<int> cells;
    for (const Failure& failure : failures) {
      const int cell = int(get_y(failure.host) / kMarkerSize) * int(kWidth) +
                       int(get_x(axis, failure.time_us) / kMarkerSize);
      if (cells.insert(cell).second) write_marker(axis, failure, shows_uncertainty);
    }
    const Failure* first = analysis_.first;
    if (first == nullptr) return;
    write_marker(axis, *first, false);
    const double x = get_x(axis, first->time_us);
    const bool is_on_right = x > kWidth / 2;
    write("<circle class=ring cx={:.1f} cy={:.1f} r=10></circle>", x, get_y(first->host));
    write("<text class=first x={:.1f} y={:.1f} text-anchor={}>{}</text>\n",
          x + (is_on_right ? -16 : 16), get_y(first->host) + 4, is_on_right ? "end" : "start",
          escape_html(history_.get_name(*first)));
  }

  void write_marker(const TimeAxis& axis, const Failure& failure, bool shows_uncertainty) {
    const double size = std::max(kMarkerSize, row_height_ * 0.6);
    const double top = get_y(failure.host) - size / 2;
    const double left = get_x(axis, failure.get_earliest_time());
    const double range_width = get_x(axis, failure.get_latest_time()) - left;
    if (shows_uncertainty && range_width > size) {
      write("<rect class=\"range c{}\" x={:.1f} y={:.1f} width={:.1f} height={:.1f}></rect>",
            get_color(failure.cause), left, top, range_width, size);
    }
    write(
        "<rect class=c{0} x={1:.1f} y={2:.1f} width={3:.1f} height={3:.1f}><title>{4} {5}, {6}"
        "</title></rect>\n",
        get_color(failure.cause), get_x(axis, failure.time_us) - size / 2, top, size,
        escape_html(describe_member(history_, failure)), escape_html(describe_cause(failure.cause)),
        format_offset(failure.time_us - analysis_.first->time_us));
  }

  const History& history_;
  const Analysis& analysis_;
  std::vector<std::size_t> host_order_;  // by row
  std::vector<std::size_t> host_rows_;   // by host
  std::size_t row_count_ = 0;
  double row_height_ = 0;
  std::vector<std::uint32_t> cause_keys_;  // by color
  std::string page_;
};

}  // namespace

std::string render_html(const History& history, const Analysis& analysis, const Summary& summary) {
  return PageRenderer(history, analysis).render_page(summary);
}

}  // namespace rollcall::why
