// Linked into the sanitized agent, which starts with no environment to read these from.

// The leak checker needs ptrace on an undumpable process. A larger quarantine would look like a leak.
const char *__asan_default_options(void) {
  return "detect_leaks=0:quarantine_size_mb=2:detect_stack_use_after_return=1";
}
