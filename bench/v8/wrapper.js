// All the time is that of lookUp(). Its objects have so many shapes that V8 finds each property
// through a helper, which makes no frame.
const objects = Array.from({length: 64}, (_, i) => ({[`shape${i}`]: true, value: i}));

function lookUp() {
  let sum = 0;
  for (let i = 0; i < 2e5; i++)
    sum += objects[i % 64].value;
  return sum;
}

function wrapper() {
  return lookUp();
}

for (const end = Date.now() + 500; Date.now() < end; )
  wrapper();
