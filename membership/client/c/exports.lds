ROLLCALL_0 {
  global: rollcall_*;
  local: *;
};
