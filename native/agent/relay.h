// A stream that a worker serves: the agent passes messages both ways and keeps the credit.
#pragma once

#include "channel.h"

void relay_open(struct stream *stream, struct reader request);
