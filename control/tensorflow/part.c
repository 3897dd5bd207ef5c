#include "control/part.h"

const struct part tensorflow_part = {0};
