#include "output/pt_decode.h"
