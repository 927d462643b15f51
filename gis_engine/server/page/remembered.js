// What this browser keeps between visits.

export const recall = (name) => JSON.parse(localStorage.getItem(`gis-${name}`));
export const remember = (name, value) => localStorage.setItem(`gis-${name}`, JSON.stringify(value));
export const forget = (name) => localStorage.removeItem(`gis-${name}`);
