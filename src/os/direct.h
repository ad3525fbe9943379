#pragma once

#include "os/sys.h"
