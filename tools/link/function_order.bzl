"""Links `rollcall` with its frequent functions next to each other; see write_function_order."""

ORDER_FILE = "//tools/link:function_order.txt"
ORDER_OPTION = "-Wl,--section-ordering-file=$(location %s)" % ORDER_FILE
