#include "output/html_spans.h"
