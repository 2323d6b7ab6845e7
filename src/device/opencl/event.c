/* Waiting for a cl_event, and making the caller's queue wait for one of ours. */
#include "device/opencl/opencl.h"

static cl_int event_state(const struct opencl_api *cl, cl_event event, cl_int *state)
{
    return cl->GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof *state, state, NULL);
}

cl_int opencl_event_finish(const struct opencl_api *cl, cl_event event)
{
    cl_int status = cl->WaitForEvents(1, &event);
    cl_int state = CL_COMPLETE;

    if (status != CL_SUCCESS && event_state(cl, event, &state) == CL_SUCCESS) {
        cl_command_queue commands = NULL;

        /* A command that failed has the cause as its state. */
        if (state < CL_COMPLETE)
            status = state;
        /* If it was only the wait that failed, the command may still be using its memory. */
        if (state > CL_COMPLETE &&
            !cl->GetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof commands, &commands, NULL))
            cl->Finish(commands);
    }
    cl->ReleaseEvent(event);
    return status;
}

int opencl_watch_open(struct domain *domain, const anydma_event_t *event, void **watch,
                      struct fault *fault)
{
    const struct opencl_api *cl = ((struct opencl_domain *)domain->state)->cl;
    cl_command_queue commands = NULL;
    cl_int state;

    if (!event->event)
        return fault_set(fault, -EINVAL, 0, "OpenCL needs a cl_event in event->event");

    cl_int status = event_state(cl, event->event, &state);

    if (status != CL_SUCCESS)
        return opencl_fault(fault, status, "clGetEventInfo");
    /* Looking at an event does not flush its queue, as waiting would: it might never be run. */
    if (state == CL_QUEUED)
        cl->GetEventInfo(event->event, CL_EVENT_COMMAND_QUEUE, sizeof commands, &commands, NULL);
    if (commands)
        cl->Flush(commands);
    cl->RetainEvent(event->event);
    *watch = event->event;
    return 0;
}

int opencl_watch_poll(struct domain *domain, void *watch, struct fault *fault)
{
    const struct opencl_domain *opencl = domain->state;
    cl_int state;
    cl_int status = event_state(opencl->cl, watch, &state);

    if (status != CL_SUCCESS)
        return opencl_domain_fault(opencl, fault, status, "clGetEventInfo");
    if (state < CL_COMPLETE)
        return opencl_domain_fault(opencl, fault, state, "the cl_event's command");
    return state == CL_COMPLETE ? 0 : -EINPROGRESS;
}

void opencl_watch_close(struct domain *domain, void *watch)
{
    ((struct opencl_domain *)domain->state)->cl->ReleaseEvent(watch);
}

int opencl_gate_shut(struct domain *domain, anydma_event_t *event, void **gate, struct fault *fault)
{
    const struct opencl_domain *opencl = domain->state;
    cl_int status;
    cl_event user = opencl->cl->CreateUserEvent(opencl->context, &status);

    if (!user)
        return opencl_domain_fault(opencl, fault, status, "clCreateUserEvent");
    /* One reference for the caller, who may drop it as soon as it is in a wait list. */
    opencl->cl->RetainEvent(user);
    event->event = user;
    *gate = user;
    return 0;
}

/* Complete, whatever became of the op: an error status may leave the caller's context unusable. */
void opencl_gate_release(struct domain *domain, void *gate)
{
    const struct opencl_api *cl = ((struct opencl_domain *)domain->state)->cl;

    cl->SetUserEventStatus(gate, CL_COMPLETE);
    cl->ReleaseEvent(gate);
}
