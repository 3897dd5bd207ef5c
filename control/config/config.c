#include "control/config/config.h"
