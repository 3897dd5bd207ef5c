/* A config's text, and an address. Nothing that they name is opened or resolved. */
#include "control/config/config.h"
#include "tests/fuzz/fuzz.h"

static void check_address(const char *text)
{
    struct config_address address;
    struct config_address again;
    dtf_error error;
    if (config_parse_address(text, &address, &error) != DTF_OK)
        return;
    require(config_parse_address(address.text, &again, &error) == DTF_OK);
    require(address.port == again.port && strcmp(address.host, again.host) == 0);
}

static void check_config(const dtf_config *config)
{
    dtf_config *copy;
    dtf_error error;
    size_t count;
    require(config_copy(config, &copy, &error) == DTF_OK);
    require(config_check(config, &error) == config_check(copy, &error));
    const struct config_task *tasks = config_tasks(config, &count);
    for (size_t i = 0; i < count; i++) {
        const struct config_task *task = config_find_task(copy, tasks[i].name, &error);
        require(task && task->port == tasks[i].port && strcmp(task->address, tasks[i].address) == 0);
    }
    dtf_config_free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    dtf_config *config;
    dtf_error error = {0};
    if (dtf_config_parse((const char *)data, size, &config, &error) == DTF_OK) {
        check_config(config);
        dtf_config_free(config);
    } else {
        require(error.code != DTF_OK && error.message[0]);
    }
    char *text = memcpy(fuzz_alloc(size + 1), data, size);
    check_address(text);
    free(text);
    return 0;
}
