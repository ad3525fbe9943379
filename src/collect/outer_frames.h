/* Outer frames: those that lie beyond the end of a stack's copy. They are added only where they can
 * be proved, since a wrong caller is worse than a truncated stack. */
#pragma once

struct capture;
struct collector;
struct outer_frames;

/* c->unwound is the walk of this capture, and has run out. Adds to it what can be proved. */
void outer_frames_add(struct collector *collector, const struct capture *capture);

/* c->unwound is the walk of this capture, and is complete. Call it only if c->outer is set. */
void outer_frames_learn(struct collector *collector, const struct capture *capture);
