#include "progress.h"

#include "units.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define REDRAW_SECONDS 0.1
#define BAR_WIDTH 24
#define DEFAULT_COLUMNS 80
#define ERASE_REST_OF_LINE "\033[K"

static int terminal_columns(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : DEFAULT_COLUMNS;
}

static void draw(struct progress *progress, double now)
{
    double fraction = progress->done < progress->total ? (double)progress->done / (double)progress->total : 1;
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '#', (size_t)(fraction * BAR_WIDTH));

    char pace[64] = "";
    if (progress->done > 0 && now > progress->started) {
        double elapsed = now - progress->started;
        snprintf(pace, sizeof pace, ", %s/s, %.0f s left",
                 units_size((uint64_t)((double)progress->done / elapsed)).text, elapsed / fraction - elapsed);
    }
    char line[192];
    snprintf(line, sizeof line, "%3d%% [%-*s] %s of %s%s", (int)(fraction * 100), BAR_WIDTH, bar,
             units_size(progress->done).text, units_size(progress->total).text, pace);
    /* A line that wrapped could not be drawn over. */
    fprintf(stderr, "\r%.*s" ERASE_REST_OF_LINE, terminal_columns() - 1, line);
    fflush(stderr);
    progress->drawn = now;
}

void progress_start(struct progress *progress, uint64_t total)
{
    const char *terminal = getenv("TERM");
    *progress = (struct progress){.total = total, .started = units_now()};
    progress->visible = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    if (progress->visible)
        draw(progress, progress->started);
}

void progress_reach(struct progress *progress, uint64_t done)
{
    progress->done = done;
    if (!progress->visible)
        return;
    double now = units_now();
    if (now - progress->drawn >= REDRAW_SECONDS || progress->done == progress->total)
        draw(progress, now);
}

void progress_end(struct progress *progress)
{
    if (progress->visible) {
        fputs("\r" ERASE_REST_OF_LINE, stderr);
        fflush(stderr);
    }
    progress->visible = false;
}
