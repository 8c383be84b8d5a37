{
  global: rollcall_python_add_functions;
  local: *;
};
