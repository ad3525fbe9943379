/* Whether a leader can run here. A build without libbpf has this too. */
#pragma once

/* Fails, with the cause and the way out, unless this build, kernel and user can run a leader. */
int leader_check(void);
