"""How `rollcall agent` resolves flags, variables, files and jobs, as shown by --dry-run."""

import csv
import io
import json

import pytest

from lab import Lab, get_rollcall_path

SLURM = {"SLURM_JOB_ID": "4711", "SLURMD_NODENAME": "b04-09", "SLURM_JOB_NODELIST": "b04-[09-11]"}


@pytest.fixture(scope="module")
def host():
    with Lab(1, interfaces=2) as lab:
        yield lab.hosts[0]


def resolve_config(host, *flags, **env):
    return json.loads(
        host.run(get_rollcall_path(), "agent", "--dry-run", "--json", *flags, env=env).stdout)


def get_usage_error(host, *flags, **env):
    process = host.run(get_rollcall_path(), "agent", "--dry-run", *flags, env=env, check=False)
    assert (process.returncode, process.stdout) == (2, "")
    (line,) = process.stderr.splitlines()
    return line


def write_file(host, content):
    file = host.directory / "file"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def test_the_defaults(host):
    assert resolve_config(host) == {
        "name": "n0", "cluster": "default", "job": None, "bind": "[::]:7950", "port": 7950,
        "iface": None, "advertise": "auto",
        "key_file": f"{host.env['HOME']}/.config/rollcall/key",
        "journal": f"{host.env['HOME']}/.local/state/rollcall/journal",
        "socket": "/tmp/rollcall-0/default.sock", "socket_group": None, "probe_interval": "100ms",
        "fail_after": "3s", "stall_after": "10s", "psm2": "auto", "psm2_poll": "adaptive",
        "psm2_reserve": None,
        "metrics": None, "supervise": False, "tags": {}, "peers": [], "roster": []}
    assert resolve_config(host, XDG_CONFIG_HOME="/etc/mine")["key_file"] == "/etc/mine/rollcall/key"
    assert not list(host.directory.parent.glob("home/**/key"))


def test_peers_are_expanded_in_order_without_duplicates(host):
    file = write_file(host, "# racks\r\nn3 slots=4\r\n\r\nn1.example.org:4\r\n")
    config = resolve_config(host, "--join", "r[0-1]_b[8-9]-ib,db:7951", "--join",
                            "n1,n1:7950,[::1]:9",
                            "--hostfile", file)
    assert config["peers"] == ["r0_b8-ib", "r0_b9-ib", "r1_b8-ib", "r1_b9-ib", "db:7951", "n1",
                               "[::1]:9", "n3"]
    assert config["roster"] == ["n3", "n1.example.org"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_host_column_is_read_from_a_csv_export(host, encoding, separator):
    export = io.StringIO()
    csv.writer(export, delimiter=separator).writerows([
        ["Rack", "Note", "Host name", "Slots"], ["r1", 'größer, "new";\nfast', "n1", 4],
        ["r2", "", "n[2,4]", ""], ["", "", "", ""]])
    config = resolve_config(host, "--hostfile",
                            write_file(host, export.getvalue().encode(encoding)))
    assert config["roster"] == ["n1", "n2", "n4"]


def test_column_without_a_header_is_rejected(host):
    file = write_file(host, "n1,gpu\nn2,cpu\n")
    line = get_usage_error(host, "--hostfile", file)
    assert str(file) in line and "'gpu' may be a host or another column" in line


@pytest.mark.parametrize("template, encoding", [
    ("{}\r\n", "utf-16"), ("{}\r\n", "utf-8-sig"), ('"{}" \r\n\x1a', "ascii"),
    ("\u00a0\u201c{}\u201d,", "utf-8"), ("# für uns\n{}", "latin-1")])
def test_key_file_encodings_and_quoting_are_accepted(create_cluster, template, encoding):
    node = create_cluster(1, start=False)[0]
    file = node.host.directory / "key"
    fingerprint = node.run_json("key", "new", file)["fingerprint"]
    file.write_bytes(template.format(file.read_text().strip()).encode(encoding))
    node.start("--key-file", file)
    node.run("wait", "--nodes", 1)
    assert node.run_json("status")["keys"] == [fingerprint]


def test_text_output_is_a_table_with_compact_lists(host):
    table = host.run(get_rollcall_path(), "agent", "--dry-run", "--join", "n[1-500],db:7951",
                     "--tag",
                     "note=\x1b[2J").stdout
    rows = dict(line.split(maxsplit=1) for line in table.splitlines())
    assert rows["peers"] == "db:7951,n[1-500] (501)"
    assert (rows["fail-after"], rows["tag"]) == ("3s", "note=\\x1b[2J")


@pytest.mark.parametrize("flags, bind, advertise", [
    (["--bind", "198.18.0.1"], "198.18.0.1:7950", "198.18.0.1:7950"),
    (["--bind", "n0:8000"], "198.18.0.1:8000", "198.18.0.1:8000"),
    (["--bind", "fd00::1"], "[fd00::1]:7950", "[fd00::1]:7950"),
    (["--bind", "[::1]:8000"], "[::1]:8000", "[::1]:8000"),
    (["--bind", "0.0.0.0"], "0.0.0.0:7950", "auto"),
    (["--iface", "eth1", "--bind", ":8000"], "[::]:8000", "198.19.0.1:8000"),
    (["--iface", "198.19.0.0/16"], "[::]:7950", "198.19.0.1:7950"),
    (["--iface", "eth1,eth0"], "[::]:7950", "198.19.0.1:7950"),
    (["--advertise", "192.0.2.1:9"], "[::]:7950", "192.0.2.1:9"),
])
def test_addresses(host, flags, bind, advertise):
    config = resolve_config(host, *flags)
    assert (config["bind"], config["advertise"]) == (bind, advertise)


def test_slurm_job_sets_the_name_cluster_port_socket_and_peers(host):
    config = resolve_config(host, **SLURM)
    assert [config[key] for key in ("name", "cluster", "port", "socket")] == [
        "b04-09", "slurm-4711", 21711, "/tmp/rollcall-0/job-slurm-4711.sock"]
    assert config["peers"] == config["roster"] == ["b04-09", "b04-10", "b04-11"]
    assert resolve_config(host, **SLURM, SLURM_STEP_NODELIST="b04-09")["peers"] == ["b04-09"]
    assert resolve_config(host, "--port-range", "9000-9009", **SLURM)["port"] == 9001


def test_join_replaces_a_jobs_peers_and_only_with_another_cluster_its_roster(host):
    config = resolve_config(host, "--join", "ib1", **SLURM)
    assert (config["peers"], len(config["roster"])) == (["ib1"], 3)
    assert resolve_config(host, "--join", "ib1", "--cluster", "site", **SLURM)["roster"] == []


@pytest.mark.parametrize("id_variable, file_variable, cluster", [
    ("PBS_JOBID", "PBS_NODEFILE", "pbs-77"), ("LSB_JOBID", "LSB_DJOB_HOSTFILE", "lsf-77")])
def test_pbs_and_lsf_host_files_have_one_line_per_slot(host, id_variable, file_variable, cluster):
    config = resolve_config(
        host, **{id_variable: "77", file_variable: write_file(host, "n0\nn0\nn1\nn1\nn0\n")})
    assert (config["name"], config["cluster"], config["peers"]) == ("n0", cluster, ["n0", "n1"])


def test_precedence_is_flag_then_variable_then_file(host):
    file = write_file(host,
                      'name = "file"\ncluster = "file"\nfail-after = "7s"\njoin = ["a", "b"]\n')
    config = resolve_config(host, "--name", "flag", ROLLCALL_CONFIG=file, ROLLCALL_NAME="variable",
                            ROLLCALL_CLUSTER="variable", ROLLCALL_JOIN="c[1-2]",
                            ROLLCALL_SUPERVISE="true")
    assert [config[key] for key in ("name", "cluster", "fail_after", "peers", "supervise")] == [
        "flag", "variable", "7s", ["c1", "c2"], True]


CONFIG = '''\
# The test rig
cluster = 2027
join = [
  "n[1,3]",  # the first rack
  "db:7951",
]
key_file = "~/rig.key"
supervise = true
tag = { role = "a#b, c", rack = 4 }
'''


@pytest.mark.parametrize("content", [
    CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n"), "[agent]\n" + CONFIG.rstrip(),
    CONFIG.replace('{ role = "a#b, c", rack = 4 }', '["role=a#b, c", "rack=4"]'),
    CONFIG.replace("\n", "\r\n").encode("utf-16"), CONFIG.replace("\n", "\r")],
    ids=["plain", "windows", "section", "tag list", "utf-16", "carriage returns"])
def test_config_file_syntax_variants_are_accepted(host, content):
    config = resolve_config(host, "--config", write_file(host, content))
    assert [config[key] for key in ("cluster", "peers", "key_file", "supervise", "tags")] == [
        "2027", ["n1", "n3", "db:7951"], f"{host.env['HOME']}/rig.key", True,
        {"role": "a#b, c", "rack": "4"}]


@pytest.mark.parametrize("content, fragments", [
    ('name = "a"\nfail-aftr = "1s"', ["line 2", "unknown key 'fail-aftr'"]),
    ('[timers]\nfail-after = "1s"', ["line 1", "unknown key 'timers'"]),
    ("dry-run = true", ["unknown key 'dry-run'"]),
    ("fail-after = 3s", ["line 1", 'fail-after = "3s"']),
    ("fail-after = 3", ["line 1", "unit"]),
    ('fail-after = "1s"\nfail_after = "2s"', ["twice"]),
    ('name = ["a", "b"]', ["one value"]),
    ('tag = ["a=b\\u0000c"]', ["line 1", "not plain text"]),
    ('supervise = "maybe"', ["line 1", "supervise"]),
    ("name = \u201ca\u201d", ["line 1", "straight quotes"]),
    ('name = "a"'.encode("utf-16-le"), ["UTF-16"]),
    pytest.param("a." * 1_000_000 + "a = 1", ["line 1", "dotted key"], id="deep key"),
    pytest.param('name = """.\n""""\n[' + '"=\\"#".' * 200_000 + "a]", ["line 3", "dotted key"],
                 id="deep table"),
])
def test_invalid_config_file_is_rejected_with_the_cause(host, content, fragments):
    file = write_file(host, content)
    line = get_usage_error(host, "--config", file)
    assert all(fragment in line for fragment in [str(file), *fragments]), line


@pytest.mark.parametrize("flags, fragments", [
    (["--fail-aftr", "1s"], ["--fail-aftr", "--help"]),
    (["--fail-after", "3"], ["--fail-after", "unit"]),
    (["--probe-interval", "0ms"], ["1ms"]),
    (["--psm2", "on"], ["auto, require, off"]),
    (["--name", "n1/reco"], ["'/'"]),
    (["--name", "n" * 256], ["255"]),
    (["--tag", "a=" + "b" * 600], ["512"]),
    (["--join", "n[9-1]"], ["position"]),
    (["--join", "n[1-3"], ["position"]),
    (["--join", "n[1-999999999999]"], ["position"]),
    (["--join", ""], ["empty"]),
    (["--join", "n1,2"], ["'2' is a number", "n[1,2]"]),
    (["--iface", ""], ["--iface", "empty"]),
    (["--hostfile", "/nowhere"], ["/nowhere", "No such file"]),
    (["--config", "/nowhere"], ["/nowhere", "No such file"]),
    (["--config", "/dev/zero"], ["4 MiB"]),
    (["--bind", "7950"], [":PORT"]),
    (["--bind", "198.18.0.1:70000"], ["65535"]),
    (["--bind", "198.18.0.1", "--iface", "eth0"], ["drop one"]),
    (["--iface", "ib0"], ["ib0", "eth1"]),
    (["--iface", "ib0", "--iface", "eth0"], ["ib0"]),
    (["--iface", "eth0,"], ["--iface", "empty"]),
    (["--port-range", "9-1"], ["FIRST-LAST"]),
    (["--name", "a", "--name", "b"], ["--name is given as both 'a' and 'b'"]),
    (["--supervise=false", "--supervise"], ["--supervise is given as both"]),
    (["--tag", "a=1", "--tag", "a=2"], ["the tag 'a' is given as both '1' and '2'"]),
    (["--metrics", "127.0.0.1"], ["ADDR:PORT"]),
    (["--socket-group", "no-such-group"], ["no-such-group"]),
])
def test_invalid_option_error_is_one_line_with_the_cause(host, flags, fragments):
    line = get_usage_error(host, *flags)
    assert all(fragment in line for fragment in fragments), line


def test_repeated_host_files_are_merged_and_equal_values_are_accepted(host):
    files = [host.directory / name for name in ("gpu", "cpu")]
    for file, content in zip(files, ("[gpu]\nn[1:2]\n", "n2 n3\n")):
        file.write_text(content)
    config = resolve_config(host, "--hostfile", files[0], "--hostfile", files[1],
                            "--name", "a", "--name", "a")
    assert (config["name"], config["roster"]) == ("a", ["n1", "n2", "n3"])


def test_dots_in_config_strings_and_comments_are_not_key_parts(host):
    name = "a.b.c.d.e.f.g.h.i.j"
    file = write_file(host, f"# {name}\nname = '{name}'\njoin = [\"{name}\"]\n")
    assert resolve_config(host, "--config", file)["peers"] == [name]


def test_invalid_variable_error_names_the_variable(host):
    assert "ROLLCALL_FAIL_AFTER" in get_usage_error(host, ROLLCALL_FAIL_AFTER="soon")
    assert "SLURM_JOB_NODELIST" in get_usage_error(host, SLURM_JOB_ID=1,
                                                   SLURM_JOB_NODELIST="n[3-1]")
