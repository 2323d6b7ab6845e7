#include "suite.h"

#include <stdarg.h>
#include <string.h>

void verdict_note(struct verdict *verdict, enum outcome outcome, const char *format, ...)
{
    va_list values;

    if (verdict->outcome != OUTCOME_PASSED)
        return;
    verdict->outcome = outcome;
    va_start(values, format);
    vsnprintf(verdict->detail, sizeof(verdict->detail), format, values);
    va_end(values);
}

static bool verdict_compare(struct verdict *verdict, int status, int expected, const char *what,
                            const char *message)
{
    if (status == expected)
        return true;
    if (!expected)
        return verdict_fail(verdict, "%s failed with %d: %s", what, status, message);
    return verdict_fail(verdict, "%s gave %d instead of %d (%s)", what, status, expected,
                        strerror(-expected));
}

bool verdict_expect(struct verdict *verdict, int status, int expected, const char *what)
{
    return verdict_compare(verdict, status, expected, what, anydma_last_error());
}

bool verdict_await(struct verdict *verdict, anydma_op_t *op, int expected, const char *what)
{
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    int status = anydma_op_wait(op, -1);

    anydma_op_result(op, &result);
    if (result.route[0]) {
        memcpy(verdict->hops, result.route, sizeof(verdict->hops));
        verdict->direct = result.direct;
    }
    return verdict_compare(verdict, status, expected, what, result.message);
}

void suite_record(struct suite *suite, const char *subject, const char *check,
                  const struct verdict *verdict)
{
    static const char *const outcomes[] = {"passed", "failed", "skipped"};
    static const char *const marks[] = {"ok", "FAIL", "skip"};
    json_t *entry = append_object(suite->checks);
    bool passed = verdict->outcome == OUTCOME_PASSED;

    suite->counts[verdict->outcome]++;
    put_text(entry, "subject", subject);
    put_text(entry, "check", check);
    put_text(entry, "outcome", outcomes[verdict->outcome]);
    put_route(entry, verdict->hops, verdict->direct);
    put_text(entry, "detail", verdict->detail);
    if (suite->quiet)
        return;
    print_line(stdout, "  %-4s  %-34s %-13s %s%s", marks[verdict->outcome], subject, check,
               route_text(verdict->hops).text, passed ? verdict->detail : "");
    if (!passed)
        print_line(stdout, "        %s", verdict->detail);
    /* If a driver takes the process down, the report should show how far it got. */
    fflush(stdout);
}
