#include "codec/hostlist/hostlist.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <set>

namespace rollcall::hostlist {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Cases = std::vector<std::pair<std::string, std::string>>;

std::string join_hosts(const std::vector<Host>& hosts) {
  std::string text;
  for (const Host& host : hosts) {
    text.append(text.empty() ? "" : " ").append(host.to_string());
    if (!host.address.empty()) text += "=" + host.address;
  }
  return text;
}

template <typename Parse>
void expect_hosts(Parse parse, const Cases& cases) {
  for (const auto& [input, hosts] : cases) EXPECT_EQ(join_hosts(parse(input)), hosts) << input;
}

template <typename Parse>
void expect_errors(Parse parse, const Cases& cases) {
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { parse(entry.first); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(entry.second)));
  }
}

TEST(Expand, ParsesSlurmSyntax) {
  expect_hosts(expand_hosts, {{"n[001-003,007]", "n001 n002 n003 n007"},
                              {"a,b[1,3],c", "a b1 b3 c"},
                              {"b04-[09-10]", "b04-09 b04-10"},
                              {"n[8-11]", "n8 n9 n10 n11"},
                              {"r[0-1]_b[0-1]", "r0_b0 r0_b1 r1_b0 r1_b1"},
                              {"n[01-02]-ib", "n01-ib n02-ib"},
                              {"n[098-100]", "n098 n099 n100"}});
}

TEST(Expand, ParsesClusterShellAndAnsibleRanges) {
  expect_hosts(expand_hosts, {{"n[10-14/2]", "n10 n12 n14"},
                              {"n[01-08/3,20]", "n01 n04 n07 n20"},
                              {"n[0-999999/500000]", "n0 n500000"},
                              {"n[01:03]", "n01 n02 n03"},
                              {"n[:1]", "n0 n1"},
                              {"n[1:6:2].site", "n1.site n3.site n5.site"},
                              {"db-[a:c],[x:z:2]1", "db-a db-b db-c x1 z1"}});
  expect_errors(expand_hosts, {{"n[1-5/0]", "position 3: '1-5/0' has no positive step"},
                               {"n[1/2]", "'1/2' is not a number or a range"},
                               {"n[c:a]", "'c:a' is not a number or a range"},
                               {"n[1:]", "'1:' is not a number or a range"},
                               {"n[1-5]!n3", "is not a host name"}});
}

TEST(Expand, ParsesPortsAndAddresses) {
  expect_hosts(expand_hosts, {{"n[1-2]:7951,n1", "n1:7951 n2:7951 n1"},
                              {"192.0.2.[1-2],192.0.3.1", "192.0.2.1 192.0.2.2 192.0.3.1"},
                              {"127.0.0.1:[7950-7951]", "127.0.0.1:7950 127.0.0.1:7951"},
                              {"::1,[2001:db8::1],[::1]:7950", "::1 2001:db8::1 [::1]:7950"},
                              {"[fe80::1%eth0]:1", "[fe80::1%eth0]:1"}});
}

TEST(Expand, AcceptsWhitespaceAndMixedSeparators) {
  expect_hosts(expand_hosts, {{"", ""}, {" a, b\nc;d,", "a b c d"}, {"n[1 - 2, 5]", "n1 n2 n5"}});
}

TEST(Expand, DeduplicatesHosts) {
  expect_hosts(expand_hosts, {{"b,a,b,n[1-2],n[2-3]", "b a n1 n2 n3"},
                              {"n1,N1,n1.example.org,n1.example.org.", "n1"},
                              {"n1.a.org,n1,n1.b.org", "n1.a.org n1.b.org"},
                              {"n1,n1.a.org,n1.b.org,n1,n1.a.org", "n1.a.org n1.b.org"}});
}

TEST(Expand, ErrorIncludesPosition) {
  expect_errors(expand_hosts, {{"a,n[1,9-3]", "position 7: the range '9-3' is reversed; write 3-9"},
                               {"n[1-3", "position 2: this '[' is never closed"},
                               {"n[1,m[2]", "position 2: this '[' is never closed"},
                               {"n1-3]", "position 5: this ']' closes no '['"},
                               {"n[]", "position 3: '' is not a number"},
                               {"n[a-c]", "position 3: 'a-c' is not a number"},
                               {"n[1-003]", "write 001-003"},
                               {"n[0-99999999999]", "position 3: more than 131072 hosts"},
                               {"a[1-999]b[1-999]", "position 11: more than 131072 hosts"},
                               {"a[1-99999],b[1-99999]", "position 12: more than 131072 hosts"},
                               {"n[1-99999999999999999999]", "position 3: '1-9999"},
                               {"n1:0", "'0' is not a port"},
                               {"n1:65536", "'65536' is not a port"},
                               {"n1:", "'' is not a port"},
                               {"[::g]:1", "not an IPv6 address"},
                               {"a,$(b)", "position 3: '$(b)' is not a host name"},
                               {"n1..n4", "is not a host name"},
                               {"fe80::1%$(b)", "is not a host name"},
                               {std::string(256, 'n'), "is not a host name"}});
}

RC_GTEST_PROP(Expand, AnyInputExpandsOrThrows, ()) {
  const auto text = *rc::gen::resize(
      12, rc::gen::container<std::string>(rc::gen::elementOf(std::string("n[]-,:019. "))));
  try {
    for (const Host& host : expand_hosts(text))
      RC_ASSERT(join_hosts(expand_hosts(host.to_string())) == host.to_string());
  } catch (const std::invalid_argument& error) {
    RC_ASSERT(std::string_view(error.what()).contains("position"));
  }
}

TEST(HostFile, ParsesEachLauncherFormat) {
  expect_hosts(parse_host_file,
               {{"n1\nn1\nn2\nn2\nn1\n", "n1 n2"},
                {"# ours\n\nn1 slots=4 max-slots=8 # big\nme@n2 slots = 2\n", "n1 n2"},
                {"n1:4\nn2:2 ifhn=n2-ib\n[::1]:4\n2001:db8::4\n", "n1 n2 ::1 2001:db8::4"},
                {"n1 4\nn[2-3],n4\n", "n1 n2 n3 n4"}});
}

TEST(HostFile, ParsesGridEngineAndRankFiles) {
  expect_hosts(
      parse_host_file,
      {{"n1.site 4 all.q@n1.site UNDEFINED\nn2.site 2 gpu@n2.site 0,0:0,1\n", "n1.site n2.site"},
       {"n1 4 all.q@n1.site <NULL>\nn1 2 long.q@n1.site <NULL>\n", "n1"},
       {"n1 4 all.q UNDEFINED\n", "n1"},
       {"n1 4 me@n2 4\n", "n1 n2"},
       {"rank 0=n1 slot=0\nrank 1=n1 slot=1:0-2,4\nrank 2 = me@n2 slot=*\n", "n1 n2"},
       {"rank 4\nn1 4\n", "rank n1"}});
  expect_errors(parse_host_file,
                {{"rank 0=+n0 slot=0\n", "line 1, position 8: the host is relative"},
                 {"rank 0=\n", "line 1, position 8: '' is not a host name"}});
}

TEST(HostFile, ParsesEtcHosts) {
  expect_hosts(
      parse_host_file,
      {{"192.0.2.1 n1 n1.site\n", "n1=192.0.2.1"},
       {"127.0.0.1\tlocalhost\n127.0.1.1\tn1\n::1 localhost ip6-loopback\nff02::1 ip6-allnodes\n"
        "192.0.2.1\tn1.site n1\n2001:db8::1 n1\n2001:db8::2 n2 login # head\n",
        "n1=192.0.2.1 n2=2001:db8::2"},
       {"192.0.2.1 4\n192.0.2.2 slots=4\n192.0.2.3 192.0.2.[4-5]\n",
        "192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.4 192.0.2.5"}});
  expect_errors(parse_host_file,
                {{"192.0.2.1 n1 192.0.2.2 n2\n", "line 1, position 14: '192.0.2.2' is a second"}});
}

TEST(HostFile, ParsesAnsibleInventory) {
  expect_hosts(
      parse_host_file,
      {{"[gpu]\nn[01:03] ansible_user=x\n[gpu:vars]\nntp=a\nproxy = b c\n", "n01 n02 n03"},
       {"; host list, main\nlogin:2222\n[all:children]\ngpu\n[gpu] # big\nn1\n[cpu]\nn1\nn2\n",
        "login n1 n2"},
       {"; ours\ndb ansible_host='192.0.2.9' note=\"a b\"\nn1 ansible_host=\"{{ ip }}\"\n",
        "db=192.0.2.9 n1"},
       {"[2001:db8::1]\n[::2]\n", "2001:db8::1 ::2"}});
  expect_errors(parse_host_file,
                {{"n1\n[gpu:var]\na=b\n", "line 2, position 1: 'gpu:var' is not a section"},
                 {"[gpu]\nn1 ansible_host=$(a)\n", "line 2, position 1: '$(a)' is not a host"}});
}

TEST(HostFile, ParsesNamesSeparatedBySpaces) {
  expect_hosts(parse_host_file, {{"n1 n2 n3\n", "n1 n2 n3"},
                                 {"login db n1\n", "login db n1"},
                                 {"n1 n2\nn3\tn4\n", "n1 n2 n3 n4"},
                                 {"login 1 n1 4 n2 4\n", "login n1 n2"}});
}

TEST(HostFile, SkipsSummaryRows) {
  for (const char* table : {"host,slots\nn1,4\nn2,4\nTotal,8\n",
                            "host,slots\nn1,4\nSubtotal,4\nn2,4\n\"Grand Total\",\n",
                            "rack;host;slots\na;n1;4\na;n2;4\nTOTAL;;8\n",
                            "rack;host;slots\na;n1;4\na;n2;4\nSumme;2;8\n",
                            "rack,host,slots\na,n1,4\na,n2,4\n,Total:,8\n", "n1,4\nn2,4\ntotal,8\n",
                            "HOST SLOTS\nn1 4\nn2 4\nTotal: 8 slots\n"}) {
    EXPECT_EQ(join_hosts(parse_host_file(table)), "n1 n2") << table;
  }
  expect_hosts(parse_host_file,
               {{"total:1\nsum 4\nTotal1\n", "total sum Total1"}, {"total slots=4\n", "total"}});
  expect_errors(parse_host_file,
                {{"n1\nn2\nTotal\n", "line 3, position 1: 'Total' may be a spreadsheet's"}});
}

TEST(HostFile, AcceptsEncodingsLineEndingsAndQuotes) {
  expect_hosts(parse_host_file, {{"\xef\xbb\xbfn1\r\nn2\r\n", "n1 n2"},
                                 {"n1\rn2", "n1 n2"},
                                 {"  n1 \t\n\u00a0n2\u00a0slots=2\n\n\n", "n1 n2"},
                                 {"\"n1\",\n\"n2\";;\n,,\n", "n1 n2"},
                                 {"\u201cn1\u201d\n'n2'\n\x1a", "n1 n2"},
                                 {std::string("\xff\xfen\0001\0\r\0\n\0n\0002\0", 14), "n1 n2"}});
}

TEST(HostFile, ParsesCommaSeparatedLists) {
  expect_hosts(parse_host_file,
               {{"login,db,n[1-2],192.0.2.1\n", "login db n1 n2 192.0.2.1"},
                {"# ours\nalpha; beta; gamma;\n\n", "alpha beta gamma"},
                {"n1,n2,\nn3,n4\n", "n1 n2 n3 n4"},
                {"login,n[1,3]\nn4\n", "login n1 n3 n4"},
                {"192.0.2.1,192.0.2.2\n192.0.2.3\n", "192.0.2.1 192.0.2.2 192.0.2.3"},
                {"hosts\nalpha,beta\n", "alpha beta"}});
}

TEST(HostFile, IgnoresNumbersAndSettings) {
  expect_hosts(parse_host_file, {{"n1,4\nn2,4\n", "n1 n2"},
                                 {"n1;4;2.5;\nn2\t8\t1,5\n", "n1 n2"},
                                 {"\"n1\",\"4\"\nn2,slots=4\n", "n1 n2"},
                                 {"n1,4,n2,4", "n1 n2"}});
}

TEST(HostFile, ParsesHostColumnOfTable) {
  for (const char* table : {
           "host,slots\nn1,4\nn2,4\n",
           "\xef\xbb\xbfHost Name;Rack;Load\r\nn1;rack1;2,5\r\nn2;rack2;\r\n;;\r\n",
           "rack\tHOST_NAME\tnote\nRack #1\tn1\tbig, fast\n\tn2\n",
           "sep=;\nnode;ip\nn1;192.0.2.1\nn2;192.0.2.2",
           "#TYPE Host\n\"IPv4\",\"Name\"\n\"192.0.2.1\",\"n1\"\n\"192.0.2.2\",\"n2\"\n",
           ",name,hostname\n0,Anna's,n1\n1,19\" rack,n2\n",
           "note,host,more\n\"a, \"\"b\"\"\n# c\nd\",n1,\"e\nf\"\n,n2,,,\n",
           "host, slots\nn[1,2], 4 # big, fast\n# n3, 4\n",
           "host,\nn1,\nn2,\n",
           "host,rack\nn1,a\n\xef\xbb\xbfhost,rack\nn2,b\n",
           "rack,\"Host\nname\",\"Slots\n(most)\",note\na,n1,4,x\nb,n2,4,y\n",
           "Hostname\nn1\nn2\n",
           "[nodes]\nn1\nn2\n",
           "HOST   SLOTS\nn1     4\nn2     4\n",
       }) {
    EXPECT_EQ(join_hosts(parse_host_file(table)), "n1 n2") << table;
  }
  expect_hosts(parse_host_file, {{"host,slots\n", ""}, {"host,\nlocalhost,\n", "localhost"}});
}

TEST(HostFile, DistinguishesHostNameFromHeader) {
  expect_hosts(parse_host_file, {{"server\nclient\n", "server client"},
                                 {"server,client\n", "server client"},
                                 {"node\n", "node"},
                                 {"node,n1\n", "node n1"},
                                 {"node\nnode\nn1\nn1\n", "node n1"},
                                 {"node,4\nn1,4\n", "node n1"},
                                 {"node slots=4\nn1\nhost\n", "node n1 host"},
                                 {"node:1\nn1\n", "node n1"}});
}

TEST(HostFile, RejectsAmbiguousInput) {
  expect_errors(parse_host_file,
                {{"n1\r\nOur hosts\r\n", "line 2, position 5: 'hosts' may be a host or another"},
                 {"n1 n1-ib\nn2 n2-ib\n", "line 1, position 4: 'n1-ib' may be a host or"},
                 {"host,slots\nn1 spare,4\n", "line 2, position 4: 'spare' may be a host or"},
                 {"@compute\n", "line 1, position 1: '@compute' is not a host name"},
                 {"n1\n\nn[3-2]\n", "line 3, position 3: the range '3-2' is reversed"},
                 {"n1:four\n", "'four' is not a process count"},
                 {"n1,rack1\nn2,rack2\n", "line 1, position 4: 'rack1' may be a host or another"},
                 {"n1\nn2;192.0.2.2\n", "line 2, position 4: '192.0.2.2' may be a host or"},
                 {"n1,4,gpu\n", "line 1, position 6: 'gpu' may be a host or another column"},
                 {"Rechner;Kerne\nn1;4\n", "'Kerne' may be a host or another column"},
                 {"n1\track1\n", "'rack1' may be a host or another column"},
                 {"1,n1\n2,n2\n", "line 1, position 1: '1' is a number"},
                 {"\nrack,host\na,n1\nb,n[2\n", "line 4, position 4: this '[' is never closed"},
                 {"host,slots\nn1,4\n,4\n", "line 3, position 1: the row has no host in column 1"},
                 {"note,host\nbig, fast,n1\n", "line 2, position 11: the row has more cells"},
                 {"host,note\nn1,\"big\nn2,\n", "line 2, position 1: a quote is never closed"},
                 {std::string("n\0001\0", 4), "UTF-16"}});
}

TEST(HostIndex, MatchesShortAndQualifiedNamesIgnoringCase) {
  HostIndex<std::string> index;
  for (const char* name : {"n1.a.org", "N1", "n1.b.org", "n10", "n1-ib", "192.0.2.1"})
    index.insert(name, name);
  const auto find_all = [&index](std::string_view name) {
    std::string matches;
    index.find_if(name, [&](const std::string& match) { return (matches += match + ' ').empty(); });
    return matches;
  };
  EXPECT_EQ(find_all("n1"), "N1 n1.a.org n1.b.org ");
  EXPECT_EQ(find_all("N1.B.org"), "n1.b.org N1 ");
  EXPECT_EQ(find_all("192"), "");
  EXPECT_EQ(find_all("192.0.2.1"), "192.0.2.1 ");
  index.erase_if("n1", [](const std::string& name) { return name == "N1"; });
  EXPECT_EQ(find_all("n1.c.org"), "");
}

TEST(Compress, MergesNumericSuffixesAndKeepsPadding) {
  EXPECT_EQ(compress_hosts({}), "");
  EXPECT_EQ(compress_hosts({"n7", "n7"}), "n7");
  EXPECT_EQ(compress_hosts({"n007", "n002", "login", "n001", "n003"}), "login,n[001-003,007]");
  EXPECT_EQ(compress_hosts({"n10", "n9", "n8"}), "n[8-10]");
  EXPECT_EQ(compress_hosts({"n9", "n010"}), "n[9,010]");
  EXPECT_EQ(compress_hosts({"r10b1", "r2b1", "r2b2"}), "r2b[1-2],r10b1");
  EXPECT_EQ(compress_hosts({"n1-ib", "n2-ib", "::1", "::2"}), "::1,::2,n1-ib,n2-ib");
  EXPECT_EQ(compress_numbers({7, 0, 2, 1, 9, 10, 7}), "0-2,7,9-10");
}

RC_GTEST_PROP(Compress, RoundTripsThroughExpand, ()) {
  const auto name = rc::gen::apply(
      [](const std::string& prefix, int number, const std::string& suffix) {
        return prefix + std::to_string(number) + suffix;
      },
      rc::gen::element<std::string>("n", "n0", "n00", "r1-b"),
      rc::gen::resize(100, rc::gen::oneOf(rc::gen::inRange(0, 13), rc::gen::inRange(97, 103))),
      rc::gen::element<std::string>("", "", "", "-ib"));
  const auto names = *rc::gen::container<std::vector<std::string>>(name);
  std::set<std::string> expanded;
  for (const Host& host : expand_hosts(compress_hosts(names))) expanded.insert(host.name);
  RC_ASSERT(expanded == std::set(names.begin(), names.end()));
}

}  // namespace
}  // namespace rollcall::hostlist
