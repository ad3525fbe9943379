/* libbpf prints unless told not to. Between these two calls it prints nothing for this thread. */
#pragma once

void program_capture_warnings(void);
void program_release_warnings(void);
