#!/usr/bin/python3
"""Prints `N passed, N failed`. Usage: count_results.py TEST_STATUS LINT_STATUS JUNIT_FILE..."""

import sys
from xml.etree import ElementTree

test_status, lint_status, *files = sys.argv[1:]
outcomes = [{child.tag for child in case}
            for file in files for case in ElementTree.parse(file).iter("testcase")]
failed_count = sum(bool(tags & {"failure", "error"}) for tags in outcomes)
passed_count = sum(not tags & {"failure", "error", "skipped"} for tags in outcomes)
if test_status != "0":
    failed_count = max(failed_count, 1)  # an aborted run may not have written a report
if lint_status != "0":
    failed_count += 1
print(f"{passed_count} passed, {failed_count} failed")
sys.exit(1 if failed_count else 0)
