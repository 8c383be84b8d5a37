#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "codec/text/json_writer.h"
#include "codec/text/natural_order.h"
#include "codec/text/text_file.h"

namespace rollcall {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(PlainText, NormalizesEncodingAndLineEndings) {
  using std::string_literals::operator""s;
  for (const std::string& encoded : {"ü\n\n😀\n"s, "\xef\xbb\xbfü\r\n\r\n😀\r\n"s, "ü\r\r😀\r"s,
                                     "\xff\xfe\xfc\0\r\0\n\0\n\0\x3d\xd8\0\xde\n\0"s,
                                     "\xfe\xff\0\xfc\0\n\0\n\xd8\x3d\xde\0\0\n"s}) {
    EXPECT_EQ(normalize_text(encoded), "ü\n\n😀\n") << to_printable(encoded);
  }
}

TEST(PlainText, RejectsBinaryInput) {
  using std::string_literals::operator""s;
  EXPECT_THAT([] { normalize_text("PK\3\4\0"s); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("NUL bytes")));
  EXPECT_THAT([] { normalize_text("\xff\xfen\0n2\n"s); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("starts as UTF-16")));
}

TEST(Printable, PreservesPrintableText) {
  EXPECT_EQ(to_printable(R"(grün 節点 a\b "c")"), R"(grün 節点 a\b "c")");
}

TEST(Printable, EscapesControlCharacters) {
  EXPECT_EQ(to_printable("a\nb\r\t\x1b[2J\x7f"), R"(a\nb\r\t\x1b[2J\x7f)");
  EXPECT_EQ(to_printable(std::string("a\0b", 3)), R"(a\x00b)");
  EXPECT_EQ(to_printable("\u009b\u2028"), R"(\u009b\u2028)");
  EXPECT_EQ(to_printable(std::string{'\xe2', '\x80', '\xae'}), R"(\u202e)");
}

TEST(Printable, EscapesEachByteThatIsNotUtf8) {
  EXPECT_EQ(to_printable("\xff|\xc0\x80|\xed\xa0\x80|\xe2\x82"),
            R"(\xff|\xc0\x80|\xed\xa0\x80|\xe2\x82)");
  EXPECT_EQ(to_printable("\xc3("), R"(\xc3()");
}

RC_GTEST_PROP(Printable, RemovesControlCharactersAndIsIdempotent, (const std::string& text)) {
  const std::string escaped = to_printable(text);
  RC_ASSERT(std::ranges::none_of(escaped, [](unsigned char c) { return c < 0x20 || c == 0x7f; }));
  RC_ASSERT(to_printable(escaped) == escaped);
}

TEST(InQuotes, TruncatesLongText) {
  EXPECT_EQ(quote_text(std::string(1000, 'x')), "'" + std::string(200, 'x') + "...'");
}

RC_GTEST_PROP(JsonString, IsAlwaysValidJson, (const std::string& text)) {
  std::string out;
  append_json_string(out, text);
  RC_ASSERT(nlohmann::json::accept(out));
}

TEST(JsonString, RoundTrips) {
  const std::string text = "a\"b\\c\n\x1b\x7f\u009b ü 🙂";
  std::string out;
  append_json_string(out, text);
  EXPECT_EQ(nlohmann::json::parse(out), text);
}

TEST(JsonWriter, PutsCommasBetweenValuesOnly) {
  std::string out;
  JsonWriter json(out);
  json.begin_object()
      .write_field("a", 1)
      .write_field("b", "x")
      .write_field("c", true)
      .write_key("d")
      .write_null();
  json.write_array_field("e", std::vector{0.5, 2.0}).write_array_field("f", std::vector<int>{});
  json.write_object_field("g", std::map<std::string, int>{{"h", -1}}).end_object();
  EXPECT_EQ(out, R"({"a":1,"b":"x","c":true,"d":null,"e":[0.5,2],"f":[],"g":{"h":-1}})");
}

TEST(NaturalOrder, SortsNumbersByValueAndWorkersUnderTheirNode) {
  const std::vector<std::string> expected{"login",
                                          "n1",
                                          "n1/rank2",
                                          "n1/rank10",
                                          "n01",
                                          "n01/a",
                                          "n1-ib",
                                          "n2",
                                          "n10",
                                          "n99999999999999999999",
                                          "n100000000000000000000"};
  std::vector<std::string> names(expected.rbegin(), expected.rend());
  std::ranges::sort(names, NaturalLess{});
  EXPECT_EQ(names, expected);
}

RC_GTEST_PROP(NaturalOrder, IsATotalOrder, ()) {
  const auto name = rc::gen::resize(
      6, rc::gen::container<std::string>(rc::gen::elementOf(std::string("0019/-a"))));
  auto names = *rc::gen::container<std::vector<std::string>>(40, name);
  std::ranges::stable_sort(names, NaturalLess{});
  for (std::size_t i = 0; i < names.size(); ++i) {
    for (std::size_t j = i + 1; j < names.size(); ++j) {
      RC_ASSERT(NaturalLess{}(names[i], names[j]) == (names[i] != names[j]));
      RC_ASSERT_FALSE(NaturalLess{}(names[j], names[i]));
    }
  }
}

TEST(Duration, ParsesEachUnit) {
  EXPECT_EQ(parse_duration("250ms"), 250ms);
  EXPECT_EQ(parse_duration("1.5s"), 1500ms);
  EXPECT_EQ(parse_duration(".1s"), 100ms);
  EXPECT_EQ(parse_duration("100us"), 100us);
  EXPECT_EQ(parse_duration("1h2m3s"), 1h + 2min + 3s);
  EXPECT_EQ(parse_duration(" 5 min "), 5min);
  EXPECT_EQ(parse_duration("2d"), 48h);
  EXPECT_EQ(parse_duration("0s"), 0s);
}

TEST(Duration, ErrorIncludesCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"30", "needs a unit"},     {"1m30", "needs a unit"},   {"3x", "needs a unit"},
      {"1,5s", "needs a unit"},   {"", "not a duration"},     {"-1s", "not a duration"},
      {"nans", "not a duration"}, {"infs", "not a duration"}, {"99999999999999999999h", "a year"}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { parse_duration(entry.first); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(entry.second)));
  }
}

RC_GTEST_PROP(Duration, RoundTripsThroughText, (std::uint32_t micros)) {
  const Duration duration = std::chrono::microseconds(micros);
  RC_ASSERT(parse_duration(format_duration(duration)).count() == duration.count());
}

TEST(Duration, RoundsForDisplay) {
  EXPECT_EQ(format_rounded_duration(84'321ns), "84.3us");
  EXPECT_EQ(format_rounded_duration(1250us), "1.25ms");
  EXPECT_EQ(format_rounded_duration(999'999us), "999ms");
  EXPECT_EQ(format_rounded_duration(3s), "3s");
  EXPECT_EQ(format_rounded_duration(200s), "3m20s");
  EXPECT_EQ(format_rounded_duration(1h + 20s), "1h");
  EXPECT_EQ(format_rounded_duration(52h), "2d4h");
  EXPECT_EQ(format_rounded_duration(-1s), "0s");
}

}  // namespace
}  // namespace rollcall
