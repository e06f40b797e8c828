// Every `execute(where, job)`.
#pragma once

#include "explain.hpp"
#include "host_map.hpp"
#include "host_reduce.hpp"
#include "stream.cuh"
