// Stands in for a profiler: prints each NVTX call that takes a domain.

#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef struct {
  uint16_t version, size;
  uint32_t category;
  int32_t color_type;
  uint32_t color;
  int32_t payload_type, reserved;
  uint64_t payload;
  int32_t message_type;
  const char *message;
} Attributes;

typedef struct {
  size_t size;
  int (*module_table)(int module, void ****table, unsigned *length);
} Callbacks;

static void *create_domain(const char *name) { return strdup(name); }

static int push(const char *domain, const Attributes *range) {
  int is_text = range->version == 3 && range->size == sizeof *range && range->message_type == 1;
  return fprintf(stderr, "push %s:%s\n", domain, is_text ? range->message : "?");
}

static int pop(const char *domain) { return fprintf(stderr, "pop %s\n", domain); }

int InitializeInjectionNvtx2(const Callbacks *(*export_table)(uint32_t)) {
  void ***table;
  unsigned length;
  if (!export_table(1)->module_table(5, &table, &length) || length <= 12) return 0;
  *table[4] = push;
  *table[5] = pop;
  *table[12] = create_domain;
  return 1;
}
