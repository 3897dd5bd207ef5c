#include "control/part.h"

const struct part coordination_part = {0};
