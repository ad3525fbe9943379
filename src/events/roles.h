#pragma once

#include "events/schema.h" /* TRANSITIONAL */
