#include "analysis/pt_index.h"
