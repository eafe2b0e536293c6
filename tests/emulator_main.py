"""Starts ministack, under its own Python, with two gaps in its CloudFormation bridged."""

from ministack.app import main
from ministack.services.cloudformation import provisioners, stacks

if __name__ == "__main__":
    for kind in ("AWS::SSM::Document", "AWS::SSM::Association"):  # it lacks these, so they are accepted and ignored
        ignored = {"create": lambda logical_id, *_: (logical_id, {}), "delete": lambda *_: None}
        provisioners._RESOURCE_HANDLERS[kind] = ignored
    # Its early check takes a bucket that is being imported for a clash of names. Creating one twice still fails.
    all_errors = stacks._validation_errors
    stacks._validation_errors = lambda *given: [
        error for error in all_errors(*given) if "NAME_CONFLICT" not in error[2]
    ]
    main()
