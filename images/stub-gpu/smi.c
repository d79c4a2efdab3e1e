/* The stub's nvidia-smi: `--query-gpu`, `-L`, and a short table. Anything else is an error. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices.h"

typedef struct {
    const char *query, *format, *ids;
    int lists, asks_for_apps;
} Options;

typedef struct {
    const char *heading, *unit;
    char text[128];
} Field;

static void refuse(const char *what, const char *word) {
    printf("%s \"%s\" is not known to " MARK ".\n", what, word);
    exit(2);
}

/* Copies the next item of a comma-separated list to `item`. Returns 0 at its end. */
static int next(const char **list, char item[static 128]) {
    int length = 0;
    if (sscanf(*list, " %127[^, ] %n", item, &length) != 1) return 0;
    *list += length + ((*list)[length] == ',');
    return 1;
}

static int has(const char *list, const char *wanted) {
    char item[128];
    while (next(&list, item))
        if (!strcmp(item, wanted)) return 1;
    return 0;
}

static Field field(const Device *gpu, const char *name) {
    unsigned count = 0;
    while (stub_device(NULL, count)) count++;
    Field it = {0};
#define FIELD(title, alias, its_unit, ...)                   \
    if (!strcmp(name, title) || !strcmp(name, alias)) {      \
        it = (Field){.heading = title, .unit = its_unit};    \
        snprintf(it.text, sizeof it.text, __VA_ARGS__);      \
    }
    FIELD("index", "", NULL, "%u", gpu->index)
    FIELD("count", "", NULL, "%u", count)
    FIELD("name", "gpu_name", NULL, "%s", gpu->name)
    FIELD("uuid", "gpu_uuid", NULL, "%s", gpu->uuid)
    FIELD("pci.bus_id", "gpu_bus_id", NULL, "00000000:00:%02X.0", stub_slot(gpu))
    FIELD("driver_version", "", NULL, DRIVER_VERSION)
    FIELD("compute_cap", "", NULL, "%d.%d", gpu->major, gpu->minor)
    FIELD("compute_mode", "", NULL, "Default")
    FIELD("pstate", "", NULL, "P8")
    FIELD("serial", "gpu_serial", NULL, "[N/A]")
    FIELD("display_active", "", NULL, "Disabled")
    FIELD("display_mode", "", NULL, "Disabled")
    FIELD("memory.total", "", "MiB", "%llu", gpu->memory >> 20)
    FIELD("memory.free", "", "MiB", "%llu", gpu->memory >> 20)
    FIELD("memory.used", "", "MiB", "0")
    FIELD("memory.reserved", "", "MiB", "0")
    FIELD("utilization.gpu", "", "%", "0")
    FIELD("utilization.memory", "", "%", "0")
    FIELD("temperature.gpu", "", NULL, "%d", CELSIUS)
    FIELD("power.draw", "", "W", "%d.00", MILLIWATTS / 1000)
    FIELD("power.limit", "", "W", "%d.00", MILLIWATTS_LIMIT / 1000)
    FIELD("mig.mode.current", "", NULL, "%s",
          gpu->instances ? "Enabled" : gpu->major < 8 ? "[N/A]" : "Disabled")
    if (!it.heading) refuse("Field", name);
    return it;
}

static int is_chosen(const Device *gpu, const char *ids) {
    return !ids || has(ids, field(gpu, "index").text) || has(ids, gpu->uuid) ||
           has(ids, field(gpu, "pci.bus_id").text);
}

static void row(const Device *gpu, const Options *options, int is_heading) {
    char name[128];
    const char *separator = "";
    for (const char *rest = options->query; next(&rest, name); separator = ", ") {
        Field it = field(gpu, name);
        printf("%s%s", separator, is_heading ? it.heading : it.text);
        if (it.unit && is_heading) printf(" [%s]", it.unit);
        else if (it.unit && !has(options->format, "nounits")) printf(" %s", it.unit);
    }
    printf("\n");
}

/* The value of the option `name`, as `name=VALUE` or `name VALUE`, if `*word` is that option. */
static const char *value(char ***word, const char *name) {
    size_t length = strlen(name);
    if (strncmp(**word, name, length)) return NULL;
    if ((**word)[length] == '=') return **word + length + 1;
    return !(**word)[length] && (*word)[1] ? *++*word : NULL;
}

static Options parse(char **word) {
    Options options = {0};
    for (const char *text; *word; word++) {
        if ((text = value(&word, "--query-gpu"))) options.query = text;
        else if ((text = value(&word, "--query-compute-apps")))
            options.query = text, options.asks_for_apps = 1;
        else if ((text = value(&word, "--format"))) options.format = text;
        else if ((text = value(&word, "--id")) || (text = value(&word, "-i"))) options.ids = text;
        else if (!strcmp(*word, "-L") || !strcmp(*word, "--list-gpus")) options.lists = 1;
        else refuse("Option", *word);
    }
    if (options.query && !(options.format && has(options.format, "csv"))) {
        printf("A query needs --format=csv.\n");
        exit(2);
    }
    return options;
}

int main(int count, char **words) {
    Options options = parse(words + (count > 0));
    int wants_heading = options.query && !has(options.format, "noheader"), found = 0;
    if (options.asks_for_apps) {
        if (wants_heading) printf("%s\n", options.query);
        return 0;
    }
    if (!options.query && !options.lists)
        printf("NVIDIA-SMI " DRIVER_VERSION "  Driver Version: " DRIVER_VERSION
               "  CUDA Version: %d.%d\nThis is " MARK ". There is no GPU.\n",
               CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
    Device *gpu, *instance;
    for (unsigned i = 0; (gpu = stub_device(NULL, i)); i++) {
        if (!is_chosen(gpu, options.ids)) continue;
        if (options.query) {
            /* A field that is not known ends the program before anything is printed. */
            char name[128];
            for (const char *rest = options.query; next(&rest, name);) field(gpu, name);
            if (!found && wants_heading) row(gpu, &options, 1);
            row(gpu, &options, 0);
        } else {
            printf("GPU %u: %s (UUID: %s)\n", gpu->index, gpu->name, gpu->uuid);
            for (unsigned j = 0; (instance = stub_device(gpu, j)); j++)
                printf("  %-15s Device %2u: (UUID: %s)\n", strstr(instance->name, "MIG "), j,
                       instance->uuid);
        }
        found = 1;
    }
    if (!found) printf("No devices were found\n");
    return found ? 0 : 6;
}
