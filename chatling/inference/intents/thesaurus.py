"""Groups of related English words, so that "fee" finds an utterance about the "price".

Each line is a group, named after its first word. Words in parentheses are a specific sense, which contradicts the
group's other specific senses. The rest are its general sense. The list is model-written. Saved bots depend on it.
"""

import re
from typing import NamedTuple

_GROUPS = """
price cost fee charge rate expensive pricing fare tariff pricey much
cheap discount deal offer promo promotion coupon voucher sale concession reduced
pay payment paid bill billing invoice
refund reimburse reimbursement repay
buy purchase bought order
hour (open opening) (close closing shut)
late overdue delay
early morning
night evening tonight overnight
weekend (saturday) (sunday)
weekday (monday) (tuesday) (wednesday) (thursday) (friday)
holiday vacation (christmas) (easter) (thanksgiving)
long duration period length
address location locate situated direction
contact phone call telephone ring reach
(email mail) (newsletter)
help assist assistance support aid
staff employee worker human person agent representative someone
job career hire vacancy employment recruit position
salary wage payroll income paycheck
boss manager supervisor
join register registration signup enrol enroll membership member subscribe subscription
apply application
cancel cancellation terminate quit stop end unsubscribe
pause suspend freeze hold
renew renewal extend extension prolong
book booking reserve reservation appointment schedule
change update edit modify alter amend switch
delete remove erase wipe
exchange swap replace replacement
borrow loan lend rent rental
deliver delivery ship shipping shipment postage dispatch courier
package parcel
track status progress
lose lost missing misplace
forget forgot forgotten
find found search look
broken broke damage faulty defective crack ruin torn
problem issue trouble error fault bug
fix repair mend solve
wrong incorrect mistake
complain complaint feedback
(password pin passcode) login (username) credential
account profile
internet wifi wireless online
website site web
app mobile smartphone (iphone) (android)
computer (pc) (laptop) (desktop) (mac)
(print printer) (copy photocopy photocopier)
photo picture image
film movie dvd
music song
document form paperwork certificate
id identification (passport) (licence license)
park parking car vehicle garage drive
bike bicycle cycle
(bus) (tram) (subway metro) transit transport
flight fly plane airline airport
travel trip journey
abroad international overseas foreign
luggage baggage suitcase bag
child children kid (toddler) (baby infant) son daughter
teen teenager youth minor
adult grownup
senior elderly pensioner retiree
age (old) (young)
family (wife husband spouse partner) (parent)
friend guest visitor companion
student (school) (college university)
class course lesson workshop session tutorial
teacher tutor instructor coach trainer
event activity programme program
pet (dog puppy) (cat) animal
food eat meal (snack) (lunch) (dinner) (breakfast) hungry
drink (coffee) (tea) beverage (water)
alcohol (beer) (wine)
restaurant cafe cafeteria canteen
allergy allergic allergen (gluten) (nut)
(vegetarian) (vegan)
toilet restroom bathroom washroom loo
accessible accessibility wheelchair disabled disability handicapped
elevator lift
sick ill illness unwell
doctor physician gp
medicine medication drug prescription pill
pain hurt ache sore
emergency urgent
insurance insure cover coverage
warranty guarantee
safe secure security safety
privacy private confidential
allow permit permission
rule policy regulation
need require requirement necessary mandatory
limit maximum max many
free complimentary
trial try test demo sample
gift present
donate donation contribute
clothes clothing wear dress outfit
clean wash laundry
size (big large) (small)
fast quick speed express
start begin
receipt proof
ticket admission entry pass
room space
shop store branch
home (house) (apartment)
money cash
weather rain forecast
speak talk
language translate translation
"""
_SUFFIXES = (("", ""), ("s", ""), ("es", ""), ("ies", "y"), ("ed", ""), ("ed", "e"), ("ing", ""), ("ing", "e"))


class Sense(NamedTuple):
    group: str
    number: int  # 0 is the general sense

    def __str__(self) -> str:
        return f"{self.group}/{self.number}"


def _parse_group(line: str) -> dict[str, Sense]:
    words = re.findall(r"\w+", line)
    senses = {word: Sense(words[0], 0) for word in words}
    for number, specific in enumerate(re.findall(r"\((.+?)\)", line), start=1):
        senses |= {word: Sense(words[0], number) for word in specific.split()}
    return senses


_BASE_SENSES = {word: sense for line in _GROUPS.splitlines() for word, sense in _parse_group(line).items()}
# With their inflected forms. Where two coincide, the earlier suffix wins.
SENSES = {
    word.removesuffix(base_suffix) + suffix: sense
    for suffix, base_suffix in reversed(_SUFFIXES)
    for word, sense in _BASE_SENSES.items()
    if word.endswith(base_suffix)
}
