#pragma once

#include "os/cgroup.h"
