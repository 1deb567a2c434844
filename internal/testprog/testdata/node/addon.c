// A Node addon whose sort(compare, seed) has libc's qsort call JavaScript:
//
//   sort_numbers > qsort > compare_by_callback > compare
//
// It declares the little that it needs of Node-API, which never changes.
#include <stdint.h>
#include <stdlib.h>

typedef void *env_t, *value_t;
int napi_get_cb_info(env_t, void *info, size_t *argc, value_t *argv, value_t *self, void **data);
int napi_create_function(env_t, const char *name, size_t length, value_t (*)(env_t, void *), void *data, value_t *result);
int napi_set_named_property(env_t, value_t object, const char *name, value_t);
int napi_call_function(env_t, value_t self, value_t function, size_t argc, const value_t *argv, value_t *result);
int napi_create_int32(env_t, int32_t, value_t *result);
int napi_get_value_int32(env_t, value_t, int32_t *result);

static __thread env_t env;
static __thread value_t compare;

static int compare_by_callback(const void *a, const void *b) {
  value_t arguments[2], result;
  int32_t order = 0;
  napi_create_int32(env, *(const int32_t *)a, &arguments[0]);
  napi_create_int32(env, *(const int32_t *)b, &arguments[1]);
  if (napi_call_function(env, compare, compare, 2, arguments, &result) == 0)
    napi_get_value_int32(env, result, &order);
  return order;
}

static value_t sort_numbers(env_t e, void *info) {
  value_t arguments[2], result;
  size_t count = 2;
  int32_t seed, numbers[16];
  napi_get_cb_info(e, info, &count, arguments, 0, 0);
  napi_get_value_int32(e, arguments[1], &seed);
  for (int i = 0; i < 16; i++)
    numbers[i] = (seed + i) * 7919 % 101;
  env = e, compare = arguments[0];
  qsort(numbers, 16, sizeof *numbers, compare_by_callback);
  napi_create_int32(e, numbers[0], &result);
  return result;
}

value_t napi_register_module_v1(env_t e, value_t exports) {
  value_t sort;
  napi_create_function(e, "sort", 4, sort_numbers, 0, &sort);
  napi_set_named_property(e, exports, "sort", sort);
  return exports;
}
