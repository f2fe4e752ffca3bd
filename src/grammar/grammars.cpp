#include "grammar/grammars.h"
