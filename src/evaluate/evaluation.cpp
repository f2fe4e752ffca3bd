#include "evaluate/evaluation.h"
