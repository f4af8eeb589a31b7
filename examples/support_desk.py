"""One refusal, told bluntly and then diplomatically. The facts stay the same."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from tonesteer import NoReplyError, SteeringVector, respond

name = "HuggingFaceTB/SmolLM2-360M-Instruct"
model = AutoModelForCausalLM.from_pretrained(name)
tokenizer = AutoTokenizer.from_pretrained(name)
tone = SteeringVector.builtin("tone", model)

message = "Can I get the $8,000 loan I applied for?"
facts = ["Your application for an $8,000 loan was denied.", "You can apply again after 90 days."]

for alpha in (-1, 1):
    try:
        reply = respond(model, tokenizer, tone, message, alpha, facts=facts)
    except NoReplyError as error:
        print(f"Pass this one to a person. {error}")
    else:
        print(f"Asked for {alpha:+}, reached {reply.strength:+}: {reply.text}")
