// A Node addon with one function, `trim`, which gives the pages that malloc holds free back to the kernel.
#include <malloc.h>
#include <stddef.h>

// Node-API's ABI is stable, and these two calls spare the build its headers.
typedef void *handle;
int napi_create_function(handle env, const char *name, size_t length, handle (*call)(handle, handle), void *data,
                         handle *made);
int napi_set_named_property(handle env, handle object, const char *name, handle value);

static handle trim(handle env, handle call) {
  (void)env, (void)call;
  malloc_trim(0);
  return NULL;
}

handle napi_register_module_v1(handle env, handle exports) {
  handle function;
  if (napi_create_function(env, NULL, 0, trim, NULL, &function) == 0)
    napi_set_named_property(env, exports, "trim", function);
  return exports;
}
