#include "table/csv_writer.h"
