#include "control/memory/arena.h"
